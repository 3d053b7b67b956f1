"""What a person touches: the commands, their recipes, progress, reports and tracking."""
