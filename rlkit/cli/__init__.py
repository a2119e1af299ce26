"""The `rlkit` command: one file for each subcommand, and the only user of absl's flags."""
