"""`python -m rlkit` is the `rlkit` command."""

from rlkit.cli.main import run

run()
