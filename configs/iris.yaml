# Logistic regression: virginica against versicolor.
data: data/iris.csv
formula: virginica ~ petal_length + petal_width
loss: logistic
threshold: 0.5
