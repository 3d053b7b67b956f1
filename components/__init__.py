"""The mathematics: layers, natural gradient, the graph, objectives and model files.

Only `matrix` is public. The other contracts are the command line and Kaldi's file formats.
"""
