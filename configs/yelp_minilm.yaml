# With a pretrained encoder: fine-tuned on an accelerator, frozen on a CPU.
# Point at your copy of the data with data.source=PATH data.test=PATH.
data:
  source: yelp_polarity_train.csv.gz
  target: label
  test: yelp_polarity_test.csv.gz
  text: [text]
  drop: [source]
model:
  backbone: sentence-transformers/all-MiniLM-L6-v2
out: runs/yelp_minilm
