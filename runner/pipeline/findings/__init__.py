"""What `descant check` makes of a surveyed corpus."""
