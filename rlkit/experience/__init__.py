"""Stepping envs, and turning their steps into training data."""
