# Least squares, with 10,000 bootstrap replicates.
data: data/site_minutes.csv
formula: minutes ~ friends + work_hours + phd
bootstrap: {n_replicates: 10000, seed: 0}
