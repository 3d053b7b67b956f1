"""Kaldi's wire format, specifiers, tables and CMVN statistics."""
