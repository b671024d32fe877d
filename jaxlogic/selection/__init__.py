"""From beliefs to rules: the row index, the two selectors, and the final count."""
