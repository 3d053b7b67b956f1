"""Transcribed clips: reading them, holding some out, and playing the rest at other speeds."""

from collections import Counter
from collections.abc import Sequence

from runner.data import holdout
from storage.audio.clips import Clip
from storage.audio.corpus import check_transcribed, read_corpus
from storage.errors import require

_SPEEDS = (1.0, 0.9, 1.1)
_GAIN = 8.0  # at most, up or down
_WANTED_HELD_OUT, _MOST_HELD_OUT, _FEWEST_UTTERANCES = 10, 200, 4
_WORDS_TO_SHOW = 20


def read_transcribed(source: str, allow_commands: bool) -> list[Clip]:
    check_transcribed(clips := read_corpus([source], allow_commands))
    require(any(str(clip.text).strip() for clip in clips), f"{source}: all its transcripts are empty")
    return clips


def _some(clips: Sequence[Clip], count: int) -> tuple[list[Clip], list[Clip]]:
    """So many, chosen by their names alone, and the rest."""
    ranked = sorted(clips, key=lambda clip: holdout.rank(clip.key))
    return ranked[:count], ranked[count:]


def split(source: str, clips: Sequence[Clip], share: float) -> tuple[list[Clip], list[Clip]]:
    """Those that are held out, and the rest."""
    require(
        len(clips) >= _FEWEST_UTTERANCES,
        f"{source} has {len(clips)} utterances, too few to hold some out: cut long recordings into"
        f" {_FEWEST_UTTERANCES} or more with a segments file or a manifest's start and end,"
        " or give other audio as --valid",
    )
    fewest = min(_WANTED_HELD_OUT, len(clips) // _FEWEST_UTTERANCES)
    return _some(clips, max(fewest, min(_MOST_HELD_OUT, round(share * len(clips)))))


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
    return sorted((clip._replace(speaker=None) for clip in clips), key=lambda clip: clip.span.recording.path)


def counted_lines(words: Counter[str]) -> bytes:
    return "".join(f"{word} {count}\n" for word, count in words.most_common()).encode()


def commonest(words: Counter[str]) -> str:
    shown = [word[:40] + f" ({count})" * bool(count) for word, count in words.most_common(_WORDS_TO_SHOW)]
    return ", ".join(shown) + ", ..." * (len(words) > _WORDS_TO_SHOW)
