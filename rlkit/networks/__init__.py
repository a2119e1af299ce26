"""Keras models, action distributions, and helpers for compiled train steps."""
