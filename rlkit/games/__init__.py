"""The game protocol, built-in games, sampled traversals and exact best responses."""
