"""Phones, their HMMs and the decision tree, and expanding a graph of phones with them."""
