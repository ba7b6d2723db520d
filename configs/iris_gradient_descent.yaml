# Full-batch gradient descent, with the logistic loss and with the squared loss (ADALINE).
data: data/iris.csv
formula: virginica ~ petal_length + petal_width
threshold: 0.5
solver:
  sgd: {batch_size: full}
variants:
  logistic: {loss: logistic}
  adaline: {loss: squared}
