"""A chunk's frames beyond the network's context, for a cycle to warm up on or a window to cover."""

from dataclasses import dataclass
from typing import Self

from components.network.network import Network

_WARM_UP = 40  # frames, as in Kaldi's recipes


@dataclass(frozen=True)
class ExtraContext:
    """Input frames on each side of a chunk, as in Kaldi's --extra-left-context and its kin."""

    left: int = 0
    right: int = 0
    initial: int = 0  # in place of `left`, at the start of an utterance
    final: int = 0  # in place of `right`, at its end

    @classmethod
    def choose(
        cls,
        network: Network,
        left: int | None = None,
        right: int | None = None,
        initial: int = 0,
        final: int = 0,
    ) -> Self:
        """Return the extra context to give the network, from what the user asked for.

        None takes the default, which is a warm-up on each side that the network recurs from. An `initial` or
        `final` of -1 means the same as inside the utterance. A side that the network never reads gets none.
        """
        directions = {cycle.direction for cycle in network.cycles}
        if left is None:
            left = _WARM_UP if 1 in directions else 0
        if right is None:
            right = _WARM_UP if -1 in directions else 0
        if initial < 0:
            initial = left
        if final < 0:
            final = right
        reads_left, reads_right = network.reads_beyond_context(tuple(network.outputs))
        if not reads_left:
            left = initial = 0
        if not reads_right:
            right = final = 0
        return cls(left, right, initial, final)

    def of_chunk(self, is_first: bool, is_last: bool) -> tuple[int, int]:
        """Return a chunk's left and right extra context, given its place in its utterance."""
        left = self.initial if is_first else self.left
        right = self.final if is_last else self.right
        return left, right
