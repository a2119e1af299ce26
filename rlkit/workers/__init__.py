"""Pools of workers: in this process, in child processes, or on a Ray cluster."""
