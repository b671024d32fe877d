"""Monitoring without labels: whether a batch of rows is still like the training rows."""

# Pickles of earlier releases look for the class here.
from jaxlogic.analysis.monitoring.monitors import Monitoring as Monitoring
