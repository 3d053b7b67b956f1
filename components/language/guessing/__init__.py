"""Guessing how words are pronounced, from a joint-sequence model of a lexicon."""
