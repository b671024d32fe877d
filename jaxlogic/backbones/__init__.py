"""What reads a row or a text, and gives a vector and a belief. There is one module for each kind."""
