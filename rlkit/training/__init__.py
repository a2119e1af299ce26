"""The agent base class, its one training loop, and what that loop writes and shows."""
