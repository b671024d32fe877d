"""A fitted model: the training rows on which rules are counted, and the selectors that choose among them.

Start at `fitted.py`.
"""
