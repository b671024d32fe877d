# With a pretrained encoder: fine-tuned on an accelerator, frozen on a CPU.
# Point at your copy of the data with data.source=PATH.
data:
  source: clickbait_headlines.csv.gz
  target: clickbait
  text: [headline]
model:
  backbone: FacebookAI/roberta-base
out: runs/clickbait_roberta
