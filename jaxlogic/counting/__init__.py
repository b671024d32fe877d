"""The training rows, and what they say of any rule: its counts, its stated figure and its cost."""
