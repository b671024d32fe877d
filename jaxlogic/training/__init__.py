"""The stages of a fit, and the compiled loop that they share."""
