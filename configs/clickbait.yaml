# With the bag of words, which needs no download.
# Point at your copy of the data with data.source=PATH.
data:
  source: clickbait_headlines.csv.gz
  target: clickbait
  text: [headline]
out: runs/clickbait
