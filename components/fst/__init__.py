"""Weighted finite-state transducers: the one type, its files and its algorithms."""
