# Regression on California housing. Point at your copy with data.source=PATH.
data:
  source: california_housing.csv.gz
  target: median_house_value
out: runs/california
