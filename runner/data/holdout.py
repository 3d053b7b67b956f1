"""Choosing the utterances to validate on. The choice depends on their names alone, and not on the seed."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np

from storage.corpus.splitting import random_rank
from storage.errors import require
from storage.kaldi.specifiers import existing_folder
from storage.kaldi.tables import read_lines

_USUAL_COUNT = 300
_LARGEST_USUAL_SHARE = 0.04
_SPEED_PREFIX = re.compile(r"^sp[0-9.]+-")


def originals(features: str) -> Callable[[str], str]:
    """Return a function from a key to the utterance that it is a copy of, by utt2uniq or by its prefix."""
    listed: dict[str, str] = {}
    if (folder := existing_folder(features)) and folder.exists("utt2uniq"):
        path = folder.url_of("utt2uniq")
        for line, key, original in read_lines(path):
            require(len(original.encode().split()) == 1, f"{path} line {line}: expected two names")
            require(
                listed.setdefault(key, original) == original, f"{path} line {line}: key {key} appears twice"
            )
    return lambda key: listed.get(key) or _SPEED_PREFIX.sub("", key)


def choose(utterances: Mapping[int, str], wanted: int | Literal["auto"]) -> np.ndarray:
    """Choose the numbers to hold out, given each one's original. Copies stay together, so more may go."""
    count = min(_USUAL_COUNT, int(_LARGEST_USUAL_SHARE * len(utterances))) if wanted == "auto" else wanted
    copies: dict[str, list[int]] = {}
    for number, original in utterances.items():
        copies.setdefault(original, []).append(number)
    chosen: list[int] = []
    for original in sorted(copies, key=random_rank):
        if len(chosen) >= count:
            break
        chosen += copies[original]
    require(
        2 * len(chosen) <= len(utterances),
        f"--holdout {wanted} would take {len(chosen)} of the {len(utterances)} utterances that have targets,"
        " counting their copies; at most half may be held out",
    )
    return np.array(sorted(chosen), np.int64)
