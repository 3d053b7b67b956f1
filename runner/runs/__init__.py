"""What a run folder holds: run.json, metrics, checkpoints and scratch data."""
