"""How a model is adapted, and what the dial between adapting and keeping does."""

import math
from typing import Any, NamedTuple

import numpy as np

from components.network.network import Network
from runner.inference.alignments import LATTICE_SETTINGS

_REHEARSAL = 0.5  # at a strength of a half
_LEAST_REHEARSAL = 1e-3
_USUAL_FRAMES, _USUAL_EPOCHS = 100_000, 2.0  # six minutes, at three speeds
_RATE = 0.11  # times the mean square of the weights
_LONGEST_STEP = 0.002  # as a share of the norm of the weights
_SHARES = (1.0, 0.75, 0.5, 0.25)


def rehearsal_weight(strength: float) -> float:
    odds = min(1 / strength - 1, 2.0)
    return float(f"{max(_LEAST_REHEARSAL, _REHEARSAL * odds**2):.3g}")


class WeightSize(NamedTuple):
    norm: float = 1.0
    mean_square: float = 1.0

    @classmethod
    def of(cls, network: Network) -> "WeightSize":
        trained = [own.parameters for own in network.components.values() if own.update_rules()]
        norm = math.hypot(*map(np.linalg.norm, trained))
        return cls(norm, norm**2 / sum(own.size for own in trained))


def training_settings(frames: int, size: WeightSize, strength: float) -> dict[str, Any]:
    """For `descant train`."""
    return {
        "objective": "chain",
        "rehearsal": rehearsal_weight(strength),
        "epochs": round(min(max(_USUAL_EPOCHS * (_USUAL_FRAMES / frames) ** 0.25, 1.0), 4.0), 1),
        # Batch-norm makes a network blind to the size of its weights, so steps must follow that size.
        "initial-lr": float(f"{_RATE * size.mean_square:.2g}"),
        # With batch-norm fixed, unfamiliar audio can give steps that make a model collapse.
        "max-change": float(f"{_LONGEST_STEP * size.norm:.2g}"),
        "minibatch-size": 16,
        "dropout-schedule": "none",
        "precision": "auto",
        **LATTICE_SETTINGS,
        "allow-worse": True,  # the held-out WER is the judge
    }


def shares(strength: float) -> list[float]:
    """Of the trained model in the mixtures that are tried, the largest first."""
    return [round(share * min(1, 2 * strength), 4) for share in _SHARES]
