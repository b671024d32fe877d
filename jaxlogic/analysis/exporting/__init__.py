"""Exports: rules as JSON and SQL, a list as one query, and a model as a JAX function."""
