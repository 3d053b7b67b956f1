"""Bulk work that is done once, before training: compression, and storing supervision."""
