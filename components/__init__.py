"""The mathematics: layers, natural gradient, networks, FSTs, objectives and model files."""
