"""The settings of a build. docs/performance.md has the measurements behind them."""

from typing import Any

from components.supervision.phone_model import PhoneModelOptions
from runner.building.networks import Preset
from runner.inference.alignments import LATTICE_SETTINGS

STRIDE = 3
FIRST_HOURS = 2.0  # at most, of the copies that the first model learns from
FIRST_PHONE_MODEL = PhoneModelOptions(order=2, unpruned_order=2, extra_states=0)
PHONE_MODEL = PhoneModelOptions(extra_states=2000)
LATTICE_BEAM = 4.0

_SHARED = {"objective": "chain", "precision": "auto", "allow-wild-values": True}


def features_conf(rate: int) -> bytes:
    top = -400 if rate > 8000 else -200
    options = (
        f"sample-frequency={rate} use-energy=false num-mel-bins=40 num-ceps=40 low-freq=20 high-freq={top}"
    )
    return "".join(f"--{option}\n" for option in options.split()).encode()


def leaves(hours: float) -> int:
    return 8 * round(min(240 * hours**0.5, 2500) / 8)


def first_settings(hours: float) -> dict[str, Any]:
    """For `descant train`. `hours` is what it learns from."""
    return {
        **_SHARED,
        "cmvn": "none",
        "epochs": round(max(1.5, 0.45 / hours), 2),  # with more, it learns wrong transcripts by heart
        "chunk-width": 300,
        "minibatch-size": 8,
        "initial-lr": 0.003,
        "dropout-schedule": "none",
        "combine": 1,
        "workers": 1,
        "allow-worse": True,  # the alignments are the judge
    }


def training_settings(preset: Preset) -> dict[str, Any]:
    return {**_SHARED, **LATTICE_SETTINGS, "cmvn": "online", "epochs": preset.epochs}
