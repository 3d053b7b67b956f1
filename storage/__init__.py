"""Bytes and text: Kaldi's formats, CompressedMatrix, the feature store, audio and corpora."""
