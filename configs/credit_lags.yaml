# Six chains of constraints on data whose truth breaks them, so the summary rejects each one.
data: data/credit_lags.csv
formula: default ~ .
loss: logistic
constraints:
  - decaying: {terms: "x{0,2,4}_lag{0..2}", sign: +1}
  - decaying: {terms: "x{6,7,9}_lag{0..2}", sign: -1}
bootstrap: {n_replicates: 2000, seed: 0}
