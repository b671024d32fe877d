# SELOR as its authors trained it. This takes hours on a CPU: see adult_paper_short.yaml.
data:
  source: adult
model:
  preset: paper
out: runs/adult_paper
