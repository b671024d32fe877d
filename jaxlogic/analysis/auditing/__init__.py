"""The audit: recounts on the training rows, drift on other rows, and outcomes by group."""
