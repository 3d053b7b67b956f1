"""All that is to be learnt from a borrowed GPU, in one command."""
