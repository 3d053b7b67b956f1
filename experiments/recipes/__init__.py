"""The front that takes the training line of a Kaldi recipe."""
