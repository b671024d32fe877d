"""Monitoring without labels: whether a batch of rows is still like the training rows."""
