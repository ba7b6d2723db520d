# Textbook SGD, one row at a time on the raw columns, beside the direct answer.
data: data/site_minutes.csv
formula: minutes ~ friends + work_hours + phd
bootstrap: {n_replicates: 100, seed: 0}
variants:
  direct: {}
  sgd:
    solver:
      sgd: {learning_rate: 1e-4, batch_size: 1, scale: false}
