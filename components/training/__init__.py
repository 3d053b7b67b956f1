"""Changing a network's weights: the update, the LDA transform and averaging."""
