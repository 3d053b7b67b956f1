"""Models and prototypes of Kaldi's nnet1."""
