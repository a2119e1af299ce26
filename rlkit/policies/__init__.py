"""Immutable policies and their NumPy forward pass. Nothing here imports TensorFlow."""
