# A simulated portfolio with three years of three ratios, whose true effects decay with age.
data: {simulate: credit, rows: 4000, seed: 1}
formula: default ~ .
loss: logistic
bootstrap: {n_replicates: 2000, seed: 0}
holdout: {share: 0.25}
margins: [log_assets, debt_lag0]
variants:
  constrained:
    constraints:
      - debt_lag0 >= debt_lag1 >= debt_lag2 >= 0
      - decaying: {terms: "{cash,margin}_lag{0..2}", sign: -1}
  free:
    anova: lr
    tests:
      - debt_lag0 == debt_lag1 == debt_lag2
