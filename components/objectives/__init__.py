"""What a network's outputs are scored by."""
