"""The mathematics: layers, natural gradient, the graph, objectives and model files.

Nothing in this package is public. Its contracts are the command line and Kaldi's file formats.
"""
