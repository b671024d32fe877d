"""The HTML report, its plots, and the templates that it shares with monitoring."""
