"""Phones, trees, lattices and graphs: all that lies between transcripts and pdfs."""
