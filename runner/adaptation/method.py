"""How a model is adapted, and what the dial between adapting and keeping does."""

from typing import Any

_REHEARSAL = 0.3  # at a strength of a half
_LEAST_REHEARSAL = 1e-3
_USUAL_FRAMES, _USUAL_EPOCHS = 100_000, 2.0  # six minutes, at three speeds
_SHARES = (1.0, 0.75, 0.5, 0.25)


def training_settings(frames: int, strength: float) -> dict[str, Any]:
    """For `descant train`."""
    odds = min(1 / strength - 1, 2.0)
    return {
        "objective": "chain",
        "rehearsal": float(f"{max(_LEAST_REHEARSAL, _REHEARSAL * odds**2):.3g}"),
        "epochs": round(min(max(_USUAL_EPOCHS * (_USUAL_FRAMES / frames) ** 0.25, 1.0), 4.0), 1),
        "initial-lr": 1e-4,
        "minibatch-size": 16,
        "dropout-schedule": "none",
        "precision": "auto",
        # The lattices are in output frames, and come from a model that does not yet suit the audio.
        "alignment-subsampling-factor": 1,
        "left-tolerance": 2,
        "right-tolerance": 2,
        "constrained": False,
        "allow-worse": True,  # the held-out WER is the judge
    }


def shares(strength: float) -> list[float]:
    """Of the trained model in the mixtures that are tried, the largest first."""
    return [round(share * min(1, 2 * strength), 4) for share in _SHARES]
