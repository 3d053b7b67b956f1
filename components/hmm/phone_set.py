"""The phones of a new model, numbered as Kaldi numbers them, and the HMMs that a tree gives them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from components.hmm.expansion import Hmms
from components.hmm.transition_model import State, Topology, TransitionModel
from components.hmm.tree import Tree
from components.hmm.word_positions import BEGIN, END, INTERNAL, NONWORD, SINGLETON, SUFFIXES, WordEdges
from components.language.lexicon import Pronunciation

SILENCE = 1  # the phone between words
# A phone takes one frame of its first pdf, and then any number of its second.
CHAIN_STATES = State(0, 1, ((0, 0.5), (1, 0.5))), State(-1, -1, ())


@dataclass(frozen=True)
class PhoneSet:
    silences: tuple[str, ...]  # and noises. The first may stand between words
    sounds: tuple[str, ...]

    @cached_property
    def _members(self) -> list[tuple[str, int]]:
        """Each phone's sound, and its place in a word. Phone 0, the edge of an utterance, is a silence."""
        return [
            (self.silences[0], NONWORD),
            *((name, kind) for name in self.silences for kind in (NONWORD, *range(4))),
            *((name, kind) for name in self.sounds for kind in range(4)),
        ]

    @cached_property
    def names(self) -> list[str]:
        return ["<eps>", *(name + (*SUFFIXES, "")[kind] for name, kind in self._members[1:])]

    @cached_property
    def sound_names(self) -> list[str]:
        """Of each phone."""
        return [name for name, _ in self._members]

    @cached_property
    def edges(self) -> WordEdges:
        return WordEdges(np.array([kind for _, kind in self._members]))

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Of each sound, the first of its four."""
        return {name: number for number, (name, kind) in enumerate(self._members) if kind == BEGIN}

    def placed(self, sounds: Sequence[str]) -> Pronunciation:
        """The phones of a word that has these sounds."""
        if len(sounds) == 1:
            return (self.numbers[sounds[0]] + SINGLETON,)
        first, *inner, last = (self.numbers[name] for name in sounds)
        return first + BEGIN, *(own + INTERNAL for own in inner), last + END

    def hmms(self, tree: Tree) -> Hmms:
        """`tree` looks at the phone before."""
        phones = range(1, len(self.names))
        lefts = [0, *self.numbers.values()]  # the tree never asks where in its word that phone is
        rows = {
            (phone, 0, tree.pdf((left, phone), 0), tree.pdf((left, phone), 1))
            for phone in phones
            for left in lefts
        }
        log_probs = np.append(0, np.full(2 * len(rows), -math.log(2))).astype(np.float32)
        topologies = [Topology(tuple(phones), CHAIN_STATES)]
        return Hmms(tree, TransitionModel(topologies, np.array(sorted(rows), np.int32), log_probs))
