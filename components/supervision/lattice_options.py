"""How lattices become supervision."""

from dataclasses import dataclass

from storage.errors import require


@dataclass(frozen=True)
class Tolerance:
    """How far a phone may move from its times in a lattice, in the lattice's frames."""

    left: int = 5
    right: int = 5
    subsampling: int = 3  # the lattice's frames for each output frame

    def __post_init__(self) -> None:
        require(
            self.left + self.right + 1 >= self.subsampling,
            f"tolerances of {self.left} and {self.right} frames are too small for a subsampling factor of"
            f" {self.subsampling}: a short phone could get no frame",
        )


@dataclass(frozen=True)
class LatticeOptions:
    tolerance: Tolerance
    constrained: bool  # whether the tolerance holds inside a chunk too, and not only at its edges
    beam: float | None  # to prune the lattices with
    acoustic_scale: float
