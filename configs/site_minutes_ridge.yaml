# Ridge at three strengths. The intercept is not penalised.
data: data/site_minutes.csv
formula: minutes ~ friends + work_hours + phd
sweep:
  penalty.ridge: [0.1, 1, 10]
