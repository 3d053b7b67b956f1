"""Kaldi's CompressedMatrix, and its kernels."""
