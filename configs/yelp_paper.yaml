# The paper's Yelp run, for an accelerator: BERT-base, fine-tuned in whole passes for ten epochs over a random tenth
# of the 560,000 training reviews. benchmarks/README.md has its memory.
data:
  source: tfds:yelp_polarity_reviews@train
  sample: 0.1
  test: tfds:yelp_polarity_reviews@test
  text: [text]
model:
  preset: paper
  backbone: google-bert/bert-base-uncased
  text: {max_tokens: 512, prediction_precision: bfloat16}
out: runs/yelp_paper
