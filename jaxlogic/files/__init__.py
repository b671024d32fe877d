"""Files and datasets to DataFrames, and back. Nothing here imports JAX."""
