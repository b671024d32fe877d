"""DataFrames to typed columns, targets and splits. Nothing here imports JAX."""
