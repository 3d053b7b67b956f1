"""A neural network's structure (nodes, descriptors and cycles) and its weights."""
