"""The SELOR paper's experiments. `python -m benchmarks.evidence` rewrites docs/evidence.md."""
