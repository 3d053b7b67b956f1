"""Training and bulk jobs. The public API is `AcousticModel`; all else is private, and may change."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runner.inference.acoustic_model import AcousticModel

__all__ = ["AcousticModel"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a compression job does not load the trainer."""
    if name not in __all__:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    from runner.inference.acoustic_model import AcousticModel

    return AcousticModel
