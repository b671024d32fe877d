"""The audit: recounts on the training rows, drift on other rows, and outcomes by group."""

# Pickles of earlier releases look for the class here.
from jaxlogic.analysis.auditing.audits import Audit as Audit
