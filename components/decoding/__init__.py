"""Decoding graphs: compiling one, reading its sources back, and aligning a transcript."""
