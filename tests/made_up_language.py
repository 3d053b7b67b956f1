"""Lexicons of a made-up language, whose spelling has digraphs, silent letters and rules of context."""

import random
import re

_ONSETS = ["b", "c", "d", "l", "ll", "m", "n", "p", "r", "s", "sh", "t", "x", "kn"]
_SOUNDS = {"ll": "L", "sh": "SH", "x": "K S", "kn": "N", "c": "K", "oo": "UW", "ç": "S"}


def pronounce(word):
    spelling = re.sub("c(?=[ei])", "ç", word).removesuffix("e")
    parts = re.findall("ll|sh|kn|oo|.", spelling)
    return tuple(" ".join(_SOUNDS.get(part, part.upper()) for part in parts).split())


def make_words(count, seed=0, onsets=_ONSETS, vowels=("a", "e", "i", "u", "oo")):
    rng = random.Random(seed)
    words = {}
    while len(words) < count:
        syllables = (rng.choice(onsets) + rng.choice(vowels) for _ in range(rng.randint(2, 4)))
        words["".join(syllables)] = None
    return list(words)


def make_lexicon(count, seed=0):
    return {word: [pronounce(word)] for word in make_words(count, seed)}
