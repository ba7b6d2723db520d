# A lasso whose strength is chosen by cross-validation, itself cross-validated against no penalty.
data: {simulate: linear, rows: 120, coef: [1, 2, -1, 0.5, 0, 0, 0, 0, 0, 0], noise: 2}
formula: y ~ .
cross_validation: {folds: 5}
variants:
  unpenalised: {}
  lasso:
    path: {penalty: lasso, alphas: 30}
    bootstrap: {n_replicates: 1000}
