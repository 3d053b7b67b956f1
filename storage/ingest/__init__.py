"""From sources of features to a store."""
