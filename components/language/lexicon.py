"""Words as phones, and the graphs of phones that sentences make."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from components.fst.files import Arc, Fst
from components.fst.fst import Arcs, Transducer
from components.hmm.word_positions import WordEdges

Pronunciation = tuple[int, ...]

EVEN_CHANCE = math.log(2)  # of a silence after a word
_AFTER_WORD, _AFTER_SILENCE = 0, 1


def sentence_graph(words: Sequence[Sequence[Pronunciation]], silence: int) -> Fst:
    """Any pronunciation of each word, with or without a silence between. It has no weights."""
    arcs: list[Arc] = []
    opening, count = 0, 1
    for choices in [*words, []]:
        starts = [opening, count] if silence else [opening]
        arcs += [(opening, count, silence, 0.0)] if silence else []
        opening, count = count + bool(silence), count + bool(silence) + 1
        for phones in choices:
            chain = [*range(count, count + len(phones) - 1), opening]
            count += len(phones) - 1
            arcs += [(start, chain[0], phones[0], 0.0) for start in starts]
            arcs += [(*ends, phone, 0.0) for ends, phone in zip(pairwise(chain), phones[1:], strict=True)]
    return Fst.from_arcs(0, arcs, dict.fromkeys(starts, 0.0))


def _shared(one: Pronunciation, other: Pronunciation) -> int:
    """How many phones both begin with."""
    differing = (
        place for place, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs
    )
    return next(differing, min(len(one), len(other)))


@dataclass(frozen=True)
class Lexicon:
    words: dict[str, list[Pronunciation]]
    edges: WordEdges
    silence: int  # the phone that may stand between words; 0 if none may

    def say(self, words: Sequence[str], rng: np.random.Generator) -> np.ndarray:
        """One way to, with a silence at each end, and now and then between."""
        phones = [self.silence]
        for word, choice, pause in zip(words, *rng.random((2, len(words))).tolist(), strict=True):
            phones += self.words[word][int(choice * len(self.words[word]))]
            phones.append(self.silence * (pause < 0.25))
        phones[-1] = self.silence
        return np.array([phone for phone in phones if phone], np.int32)

    def transducer(self) -> tuple[Transducer, dict[str, int]]:
        """From phones to any words, and the words' numbers.

        Words share their first phones, and come out once they are certain. They are numbered in the order of
        their sounds, so that those which a state can lead to are few ranges of numbers.
        """
        entries = sorted((phones, word) for word, choices in self.words.items() for phones in choices)
        shared = [0, *(_shared(one[0], other[0]) for one, other in pairwise(entries)), 0]
        numbers: dict[str, int] = {}
        table, path, count = array("i"), [_AFTER_WORD], 2
        for (phones, word), before, after in zip(entries, shared, shared[1:], strict=False):
            label, certain = numbers.setdefault(word, len(numbers) + 1), max(before, after)
            del path[before + 1 :]
            steps = (
                (*phones, 0) if certain == len(phones) else phones
            )  # homophones part after their last phone
            for place in range(before, len(steps)):
                is_last = place == len(steps) - 1
                table.extend(
                    (path[-1], _AFTER_WORD if is_last else count, steps[place], label * (place == certain))
                )
                path.append(count)
                count += not is_last
        sources, targets, inputs, outputs = np.frombuffer(table, np.int32).reshape(-1, 4).T
        opens, cost, finals = (
            sources == _AFTER_WORD,
            EVEN_CHANCE * bool(self.silence),
            np.full(count, np.inf),
        )
        parts, finals[:2] = [Arcs(sources, targets, inputs, outputs, cost * opens)], (cost, 0)
        if self.silence:
            parts.append(Arcs(np.array([_AFTER_WORD]), _AFTER_SILENCE, self.silence, 0, cost))
            parts.append(Arcs(np.array([_AFTER_SILENCE]), targets[opens], inputs[opens], outputs[opens], 0.0))
        return Transducer.of(_AFTER_WORD, finals, parts), numbers
