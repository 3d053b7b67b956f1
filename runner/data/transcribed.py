"""Transcribed clips: reading them, holding some out, and playing the rest at other speeds."""

import heapq
from collections import Counter
from collections.abc import Sequence

import numpy as np

from runner.data import holdout
from runner.events import Listener, progress_meter
from storage.audio.spans import Clip
from storage.corpus.corpus import ClipTable
from storage.corpus.reading import check_transcribed, read_corpus
from storage.errors import require

_SPEEDS = (1.0, 0.9, 1.1)
_GAIN = 8.0  # at most, up or down
_WANTED_HELD_OUT, _MOST_HELD_OUT, _FEWEST_UTTERANCES = 10, 200, 4
_WORDS_TO_SHOW = 20


def read_clips(sources: Sequence[str], allow_commands: bool, listener: Listener) -> ClipTable:
    """A long list shows its progress."""
    return read_corpus(sources, allow_commands, progress_meter(listener, f"reading {', '.join(sources)}"))


def read_transcribed(source: str, allow_commands: bool, listener: Listener) -> ClipTable:
    """By recording, so that the order of the rows changes nothing."""
    clips = read_clips([source], allow_commands, listener)
    check_transcribed(clips)
    require(clips.text_lengths().any(), f"{source}: all its transcripts are empty")
    return clips[clips.recording_order()]


def by_name(clips: Sequence[Clip]) -> list[Clip]:
    """In an order that looks random, and follows from their keys alone."""
    return sorted(clips, key=lambda clip: holdout.rank(clip.key))


def split(source: str, clips: ClipTable, share: float) -> tuple[ClipTable, ClipTable]:
    """Those that are held out, and the rest. They are chosen by their keys, among those that have text."""
    has_text = clips.text_lengths() > 0
    total = int(has_text.sum())
    require(
        total >= _FEWEST_UTTERANCES,
        f"{source} has {total} utterances, too few to hold some out: cut long recordings into"
        f" {_FEWEST_UTTERANCES} or more with a segments file or a manifest's start and end,"
        " or give other audio as --valid",
    )
    fewest = min(_WANTED_HELD_OUT, total // _FEWEST_UTTERANCES)
    count = max(fewest, min(_MOST_HELD_OUT, round(share * total)))
    ranks = zip(map(holdout.rank, clips[has_text].keys()), np.flatnonzero(has_text).data, strict=True)
    is_held = np.zeros(len(clips), bool)
    is_held[[position for _, position in heapq.nsmallest(count, ranks)]] = True
    return clips[is_held], clips[~is_held]


def played(clip: Clip, speed: float) -> Clip:
    """At another speed it gets another volume too, which follows from its name."""
    key = f"sp{speed}-{clip.key}"
    gain = 1.0 if speed == 1 else _GAIN ** (holdout.rank(key)[0] / 127.5 - 1)
    return clip._replace(key=key, span=clip.span._replace(speed=speed, gain=gain))


def at_all_speeds(clips: Sequence[Clip]) -> list[Clip]:
    return [played(clip, speed) for clip in clips for speed in _SPEEDS]


def for_features(clips: Sequence[Clip]) -> list[Clip]:
    """By recording, so that each is decoded once.

    None has a speaker, since a new recogniser starts each utterance with no i-vector and no running mean.
    """
    table = ClipTable(clip._replace(speaker=None) for clip in clips)
    return list(table[table.recording_order()])


def counted_lines(words: Counter[str]) -> bytes:
    return "".join(f"{word} {count}\n" for word, count in words.most_common()).encode()


def commonest(words: Counter[str]) -> str:
    shown = [word[:40] + f" ({count})" * bool(count) for word, count in words.most_common(_WORDS_TO_SHOW)]
    return ", ".join(shown) + ", ..." * (len(words) > _WORDS_TO_SHOW)
