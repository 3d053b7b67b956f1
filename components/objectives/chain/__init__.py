"""The chain (lattice-free MMI) objective of Povey et al., 2016."""
