"""One object for each objective, with its settings, defaults, checks, targets and finishing."""
