# Least squares, with 10,000 bootstrap replicates, a joint test and the most influential rows.
data: data/site_minutes.csv
formula: minutes ~ friends + work_hours + phd
bootstrap: {n_replicates: 10000, seed: 0}
tests:
  - [work_hours == 0, phd == 0]
influence: true
