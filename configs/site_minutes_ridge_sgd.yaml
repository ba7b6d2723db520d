# Ridge by SGD, with the scaling and the rate chosen from the data.
data: data/site_minutes.csv
formula: minutes ~ friends + work_hours + phd
penalty: {ridge: 10}
solver: sgd
