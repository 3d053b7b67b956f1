"""Config settings for every component type. The contract suite runs on each entry."""

import numpy as np

from components.formats.files import network_from_text
from components.layers.base import TYPES
from components.options import Options
from tests.components.support import randomize

EXAMPLES = [
    "AffineComponent input-dim=7 output-dim=5 max-change=0.5 orthonormal-constraint=1",
    "BatchNormComponent dim=6 target-rms=0.5",
    "BatchNormComponent dim=6 block-dim=3 epsilon=0.01",
    "FixedAffineComponent input-dim=7 output-dim=5",
    "GeneralDropoutComponent dim=6 dropout-proportion=0.3",
    "GeneralDropoutComponent dim=6 dropout-proportion=0.3 continuous=true",
    "LinearComponent input-dim=7 output-dim=9 l2-regularize=0.01 orthonormal-constraint=-1 update-period=2",
    "LogSoftmaxComponent dim=70",
    "NaturalGradientAffineComponent input-dim=7 output-dim=5 learning-rate-factor=0.5 bias-mean=1 rank-in=3",
    "NaturalGradientAffineComponent input-dim=3 output-dim=1",
    "NoOpComponent dim=6",
    "RectifiedLinearComponent dim=6",
    "RectifiedLinearComponent dim=6 block-dim=2",
    "SigmoidComponent dim=6",
    "TanhComponent dim=6",
    "TdnnComponent input-dim=7 output-dim=5 time-offsets=2,-1,0 alpha-in=2 rank-out=2",
    "TdnnComponent input-dim=7 output-dim=5 time-offsets=-3,0 use-bias=false use-natural-gradient=false",
]


def config_around(example):
    """The component between two affine layers, so that derivatives must pass through it."""
    kind = example.split()[0]
    component = TYPES[kind].from_config(Options(example), np.random.default_rng(0))
    return f"""
        input-node name=input dim=4
        component name=below type=AffineComponent input-dim=4 output-dim={component.input_dim}
        component-node name=below component=below input=input
        component name=it type={example}
        component-node name=it component=it input=below
        component name=above type=AffineComponent input-dim={component.output_dim} output-dim=3
        component-node name=above component=above input=it
        output-node name=output input=above
    """


def network_around(example):
    return randomize(network_from_text(config_around(example)))
