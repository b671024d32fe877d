"""Files and datasets to DataFrames, and DataFrames to typed columns. Nothing here imports JAX."""
