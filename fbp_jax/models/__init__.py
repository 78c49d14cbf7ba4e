"""Flax networks, and the converter that fills them with PyTorch weights."""
