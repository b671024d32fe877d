# IBM's Telco customer churn sample. Point at your copy with data.source=PATH.
data:
  source: telco_churn.csv.gz
  target: Churn
  holdout: 0.2
out: runs/telco
