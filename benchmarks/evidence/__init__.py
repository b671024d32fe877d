"""The SELOR paper's experiments. `python -m benchmarks.evidence` rewrites results/evidence.md."""
