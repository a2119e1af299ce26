"""Opens what was saved. Policies are apart from agents, as serving must import little."""
