"""One page for each command: the stages that it runs, from top to bottom."""
