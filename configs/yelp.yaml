# With the bag of words, which needs no download.
# Point at your copy of the data with data.source=PATH data.test=PATH.
data:
  source: yelp_polarity_train.csv.gz
  target: label
  test: yelp_polarity_test.csv.gz
  text: [text]
  drop: [source]
out: runs/yelp
