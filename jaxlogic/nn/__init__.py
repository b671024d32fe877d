"""The networks, in Flax NNX. Outside this folder they are hashable blueprints and plain weights."""
