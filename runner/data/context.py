"""A chunk's frames beyond the network's context, for a cycle to warm up on or a window to cover."""

from dataclasses import dataclass
from typing import Self

from components.network.network import Network

_WARM_UP = 40  # frames, as in Kaldi's recipes


@dataclass(frozen=True)
class ExtraContext:
    left: int = 0
    right: int = 0
    initial: int = 0  # in place of `left`, at the start of an utterance
    final: int = 0

    @classmethod
    def choose(
        cls,
        network: Network,
        left: int | None = None,
        right: int | None = None,
        initial: int = 0,
        final: int = 0,
    ) -> Self:
        """None takes the default, and -1 at an end the same as elsewhere. Unread frames are left out."""
        directions = {cycle.direction for cycle in network.cycles}
        left, right = (
            _WARM_UP * (way in directions) if own is None else own for own, way in ((left, 1), (right, -1))
        )
        before, after = network.optional_reach(tuple(network.outputs))
        ends = left if initial < 0 else initial, right if final < 0 else final
        return cls(before * left, after * right, before * ends[0], after * ends[1])

    def of_chunk(self, is_first: bool, is_last: bool) -> tuple[int, int]:
        return self.initial if is_first else self.left, self.final if is_last else self.right
