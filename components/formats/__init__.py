"""Model, network and supervision files."""
