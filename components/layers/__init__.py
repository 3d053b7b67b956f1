"""The components. Importing a module registers its types in `base.TYPES`."""

from components.layers import affine, batch_norm, general_dropout, no_op, nonlinear, tdnn

__all__ = ["affine", "batch_norm", "general_dropout", "no_op", "nonlinear", "tdnn"]
