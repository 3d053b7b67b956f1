"""The stages from audio and text to a Vosk model, a file each. experiments/recipes/ puts them in order."""
