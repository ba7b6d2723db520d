# A loss from a Python file, with its setting.
data: data/site_minutes.csv
formula: minutes ~ friends + work_hours + phd
loss: {function: "own_loss.py:linex", a: 0.1}
bootstrap: {n_replicates: 2000}
