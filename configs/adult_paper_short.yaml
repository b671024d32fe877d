# The paper's method on the schedule that benchmarks.evidence measures, which suits two CPU cores.
data:
  source: adult
model:
  preset: paper
  backbone: {learning_rate: 1e-3, batch_size: 256, epochs: 4}
  estimator: {learning_rate: 1e-3, batch_size: 256, epochs: 3, width: 64}
  generator: {learning_rate: 3e-4, batch_size: 128, epochs: 2, width: 128}
out: runs/adult_paper_short
