"""What an atom is, and how atoms are found, printed and evaluated. Nothing here imports JAX."""
