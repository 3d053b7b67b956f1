"""Training, bulk jobs and the pipeline's stages, on one machine or on Ray."""

from functools import partial
from typing import Any


def __getattr__(name: str) -> Any:
    """Models that release 0.1 logged to MLflow hold code that imports `AcousticModel` from here."""
    if name != "AcousticModel":
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    from runner.inference.acoustic_model import AcousticModel

    return partial(AcousticModel, online_cmvn=False)  # those models take features after CMVN
