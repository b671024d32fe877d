"""From rows to rules to records. `predictor.py` is the one path; the others are its steps."""
