"""Frozen settings, their presets, and ways to change them by name."""
