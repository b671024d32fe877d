"""SENN and RCN, the self-explaining models that the SELOR paper compares itself with."""
