"""From rows to rules to records. `step.py` is the traced step, and `predictor.py` runs it for a model."""
