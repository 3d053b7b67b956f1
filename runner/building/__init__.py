"""`descant build`: a new model from audio and transcripts."""
