"""`descant kaldi`: translating the training line of a Kaldi recipe into settings."""
