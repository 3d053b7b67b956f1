"""A run: its preparation, its rounds, its checkpoints and its folder."""
