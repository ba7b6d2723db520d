# "Default of Credit Card Clients" (Yeh and Lien 2009, UCI Machine Learning Repository, CC BY 4.0).
# The data are not shipped. Name the response column "default" in your copy, and run
#   jaxreg run configs/taiwan_credit.yaml --data YOUR_COPY.csv
data: taiwan_credit.csv
formula: >-
  default ~ LIMIT_BAL + SEX + EDUCATION + MARRIAGE + AGE
  + PAY_0 + PAY_2 + PAY_3 + PAY_4 + PAY_5 + PAY_6
  + BILL_AMT1 + BILL_AMT2 + BILL_AMT3 + BILL_AMT4 + BILL_AMT5 + BILL_AMT6
  + PAY_AMT1 + PAY_AMT2 + PAY_AMT3 + PAY_AMT4 + PAY_AMT5 + PAY_AMT6
loss: logistic
constraints:
  - LIMIT_BAL <= 0
  - decaying: {terms: "PAY_{0,2,3,4,5,6}"}
  - decaying: {terms: "PAY_AMT{1..6}", sign: -1}
bootstrap: {n_replicates: 1000, seed: 0}
