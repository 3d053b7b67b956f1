"""The phones of a new model, numbered as Kaldi numbers them, and the HMMs that a tree gives them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from components.hmm.hmms import Hmms
from components.hmm.transition_model import State, Topology, TransitionModel
from components.hmm.tree import Tree
from components.hmm.word_positions import BEGIN, IN_WORD, SUFFIXES, WordPositions, positions_in_word

OPTIONAL_SILENCE = 1  # the phone that may stand between words

# A phone takes one frame of its first pdf, and then any number of its second.
_CHAIN_STATES = (
    State(forward_class=0, self_loop_class=1, transitions=((0, 0.5), (1, 0.5))),
    State(forward_class=-1, self_loop_class=-1, transitions=()),
)


@dataclass(frozen=True)
class PhoneSet:
    """The names of the base phones. Each has a numbered form for every position in a word."""

    silence_phones: tuple[str, ...]  # and noises. The first is the optional silence
    nonsilence_phones: tuple[str, ...]

    @cached_property
    def positions(self) -> WordPositions:
        return WordPositions.numbered_as_kaldi(len(self.silence_phones), len(self.nonsilence_phones))

    @cached_property
    def base_names(self) -> list[str]:
        """The name of each numbered phone's base. Phone 0, the edge of an utterance, counts as silence."""
        names = [self.silence_phones[0]]
        for name in self.silence_phones:
            names += [name] * (len(IN_WORD) + 1)
        for name in self.nonsilence_phones:
            names += [name] * len(IN_WORD)
        return names

    @cached_property
    def names(self) -> list[str]:
        """Each numbered phone's name, as phones.txt has it."""
        pairs = zip(self.base_names[1:], self.positions.of_phone[1:], strict=True)
        return ["<eps>", *(base + SUFFIXES[position] for base, position in pairs)]

    @cached_property
    def base_numbers(self) -> dict[str, int]:
        """By a base phone's name, the first of its four numbers for positions in a word."""
        return {
            self.base_names[phone]: phone
            for phone in np.flatnonzero(self.positions.of_phone == BEGIN).tolist()
        }

    @property
    def topology(self) -> Topology:
        return Topology(tuple(range(1, len(self.names))), _CHAIN_STATES)

    def word_phones(self, base_names: Sequence[str]) -> tuple[int, ...]:
        """Number the phones of a word, each by its position."""
        pairs = zip(base_names, positions_in_word(len(base_names)), strict=True)
        return tuple([self.base_numbers[name] + position for name, position in pairs])

    def hmms(self, tree: Tree) -> Hmms:
        """Make the transition model for a tree of left biphones."""
        left_phones = [0, *self.base_numbers.values()]  # the tree never asks for the left phone's position
        rows = {
            (phone, 0, tree.pdf((left, phone), 0), tree.pdf((left, phone), 1))
            for phone in self.topology.phones
            for left in left_phones
        }
        log_probs = np.append(0, np.full(2 * len(rows), -math.log(2))).astype(np.float32)
        return Hmms(tree, TransitionModel([self.topology], np.array(sorted(rows), np.int32), log_probs))
