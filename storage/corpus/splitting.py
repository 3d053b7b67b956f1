"""Holding speech out. The choice follows from names alone, and not from a seed or the order of a list."""

import hashlib
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from itertools import chain
from typing import NamedTuple

import numpy as np

from storage.corpus.corpus import Corpus
from storage.corpus.utterance import Utterance
from storage.errors import require

MIN_SPEAKERS = 5  # with fewer, the model cannot spare one

_MIN_UTTERANCES = 4
_USUAL_MIN_HELD_OUT = 10
_MIN_TO_HOLD_OUT_TRUE = 20  # utterances with true transcripts
_MAX_HELD_OUT = 200
_MAX_SCORED = 2 * _MAX_HELD_OUT  # whole speakers may have many more
_MAX_HELD_OUT_SHARE = 0.25
_SPEAKERS_PER_HELD_OUT = 10
_USUAL_HELD_OUT_SPEAKERS = 3

# What the augmentation scripts of Kaldi and Lhotse add to the name of an utterance or a speaker.
_MARK = r"(?:[stv]p[0-9]\.[0-9]{1,6}|rev[0-9]{1,3}|rvb[0-9]{0,3}|reverb|noise|music|babble)"
_MARKS = re.compile(rf"^(?:{_MARK}[-_])+|(?:[-_]{_MARK}){{1,8}}$")
_SPEED_MARK = re.compile(r"^sp(\d\.\d+)-|_sp(\d\.\d+)$")


class HeldOutUnit(StrEnum):
    """What is kept whole, on one side of a split."""

    SPEAKERS = "speakers"
    RECORDINGS = "recordings"
    UTTERANCES = "utterances"
    GIVEN = "given"  # the user made the split


class Split(NamedTuple):
    training: Corpus
    held_out: Corpus
    unit: HeldOutUnit


class _Quota(NamedTuple):
    """How many utterances to hold out."""

    fewest: int
    wanted: int
    most: int


def random_rank(name: str) -> bytes:
    """Return a key that sorts names into an order that looks random."""
    return hashlib.sha256(name.encode()).digest()


def _random_order(corpus: Corpus) -> np.ndarray:
    ranks = list(map(random_rank, corpus.keys()))
    return np.array(sorted(range(len(ranks)), key=ranks.__getitem__), np.int64)


def shuffled(corpus: Corpus) -> Corpus:
    return corpus[_random_order(corpus)]


def unmarked(name: str) -> str:
    """Return the name of an utterance or a speaker without marks such as `sp0.9-` and `-reverb`."""
    return _MARKS.sub("", name)


def _is_at_other_speed(key: str) -> bool:
    mark = _SPEED_MARK.search(key)
    return bool(mark and float(mark[1] or mark[2]) != 1)


def speaker_names(corpus: Corpus) -> list[str] | None:
    """Name each utterance's speaker, if all are known. In Kaldi, an unknown one has its utterance's key."""
    names = []
    for utterance in corpus:
        if utterance.speaker in (None, "", utterance.key):
            return None
        names.append(unmarked(str(utterance.speaker)))
    return names


def _recording_names(corpus: Corpus) -> list[str]:
    """Name each utterance's recording by the first of its keys, so that a corpus may move."""
    recordings = [(str(utterance.audio), utterance.offset) for utterance in corpus]
    keys = list(map(unmarked, corpus.keys()))
    first_keys: dict[tuple[str, int | None], str] = {}
    for recording, key in zip(recordings, keys, strict=True):
        first_keys[recording] = min(key, first_keys.get(recording, key))
    return [first_keys[recording] for recording in recordings]


def _quota(corpus: Corpus, total: int, share: float) -> _Quota:
    require(
        total >= _MIN_UTTERANCES,
        f"{corpus.name} has {total} utterances, too few to hold some out: cut long recordings into"
        f" {_MIN_UTTERANCES} or more with a segments file or a manifest's start and end,"
        " or give other audio as --valid",
    )
    fewest = min(_USUAL_MIN_HELD_OUT, total // _MIN_UTTERANCES)
    wanted = max(fewest, min(_MAX_HELD_OUT, round(share * total)))
    return _Quota(fewest, wanted, most=max(wanted, int(_MAX_HELD_OUT_SHARE * total)))


def _choose_groups(sizes: Counter[str], quota: _Quota, wanted_groups: int) -> set[str]:
    """Choose whole groups at random. Large ones cost training too much, and are taken only if need be."""
    ranked = sorted(sizes, key=random_rank)
    usual_limit = 2 * max(quota.wanted, wanted_groups * statistics.median(sizes.values()))
    for limit in (min(usual_limit, quota.most), quota.most):
        chosen: set[str] = set()
        count = 0
        for name in ranked:
            if count >= quota.wanted and len(chosen) >= wanted_groups:
                break
            if count + sizes[name] <= limit:
                chosen.add(name)
                count += sizes[name]
        if count >= quota.fewest:
            return chosen
    return set()


def _split_by_groups(
    corpus: Corpus, groups: Sequence[str], is_scorable: np.ndarray, share: float, unit: HeldOutUnit
) -> Split | None:
    """Hold out some whole groups, given each utterance's. Returns None if there are too few to spare any."""
    quota = _quota(corpus, int(is_scorable.sum()), share)
    sizes = Counter(group for group, counts in zip(groups, is_scorable.tolist(), strict=True) if counts)
    wanted_groups = 1
    if unit is HeldOutUnit.SPEAKERS:
        if len(sizes) < MIN_SPEAKERS:
            return None
        wanted_groups = max(1, min(_USUAL_HELD_OUT_SPEAKERS, len(sizes) // _SPEAKERS_PER_HELD_OUT))
    chosen = _choose_groups(sizes, quota, wanted_groups)
    if not chosen:
        return None
    is_held_out = np.array([group in chosen for group in groups])
    scorable = corpus[is_held_out & is_scorable]
    scored = scorable[np.sort(_random_order(scorable)[:_MAX_SCORED])]
    return Split(training=corpus[~is_held_out], held_out=scored, unit=unit)


def hold_out(corpus: Corpus, share: float) -> Split:
    """Hold out about this share of a corpus: whole speakers if there are enough, or else whole recordings.

    What has no transcript, or is named as a copy at another speed, goes with its group and is not scored.
    """
    is_scorable = corpus.text_lengths() > 0
    is_original = ~np.fromiter(map(_is_at_other_speed, corpus.keys()), bool, len(corpus))
    if (is_scorable & is_original).any():
        is_scorable &= is_original
    speakers = speaker_names(corpus)
    split = _split_by_groups(corpus, speakers, is_scorable, share, HeldOutUnit.SPEAKERS) if speakers else None
    if not split:
        split = _split_by_groups(corpus, _recording_names(corpus), is_scorable, share, HeldOutUnit.RECORDINGS)
    if not split:
        originals = list(map(unmarked, corpus.keys()))
        split = _split_by_groups(corpus, originals, is_scorable, share, HeldOutUnit.UTTERANCES)
    return split or hold_out_by_key(corpus, share)


def hold_out_by_key(corpus: Corpus, share: float) -> Split:
    """Hold out about this share of the utterances that have a transcript, whoever speaks them."""
    keys = list(corpus.keys())
    split = _split_by_groups(corpus, keys, corpus.text_lengths() > 0, share, HeldOutUnit.UTTERANCES)
    assert split
    return split


def with_more_training(split: Split, more: Corpus) -> Split:
    """Add utterances to the training side, but for those of a speaker or a recording that is held out."""

    def group_of(utterance: Utterance) -> object:
        if split.unit is HeldOutUnit.SPEAKERS:
            return unmarked(utterance.speaker or "")
        return utterance.span.recording if split.unit is HeldOutUnit.RECORDINGS else utterance.key

    if split.unit is not HeldOutUnit.GIVEN:
        held_out_groups = set(map(group_of, split.held_out))
        more = more.where(lambda utterance: group_of(utterance) not in held_out_groups)
    return split._replace(training=Corpus(chain(split.training, more), split.training.name).by_recording())


def hold_out_true_text(corpus: Corpus, share: float) -> Split:
    """Do as `hold_out` does, and take no model-labelled text if there is enough that is not."""
    is_labelled = corpus.is_model_labelled()
    true_count = ((corpus.text_lengths() > 0) & ~is_labelled).sum()
    if not is_labelled.any() or true_count < _MIN_TO_HOLD_OUT_TRUE:
        return hold_out(corpus, share)
    return with_more_training(hold_out(corpus[~is_labelled], share), corpus[is_labelled])
