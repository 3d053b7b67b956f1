"""Storing what a network learns to output: frame labels, and chain numerators."""
