"""A network's structure and its weights."""
