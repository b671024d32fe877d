"""The saved format, and the migrations that keep every released model open."""
