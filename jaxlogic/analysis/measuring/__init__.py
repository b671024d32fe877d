"""Measurements of explanations: clusters, comparisons, faithfulness and stability."""
