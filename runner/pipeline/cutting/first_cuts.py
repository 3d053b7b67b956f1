"""Cutting a first few utterances out of long recordings, with no model. Most of their texts are right."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from components.aligning.first_times import (
    FRAME_STRIDE,
    ITERATIONS,
    Phrase,
    find_phrases,
    learn_states,
    steady_frames,
)
from components.aligning.text_hmm import FIRST_PHONE, OTHER_SPEECH, Stretch, TextStates
from components.features.front_end import FrontEnd
from runner.cluster.digests import digest_of
from runner.cluster.stage import Outputs, Stage
from runner.pipeline.cutting.scripts import Script
from runner.pipeline.features import compute_features
from runner.pipeline.workspace import Workspace
from storage.corpus.corpus import Corpus
from storage.corpus.splitting import random_rank
from storage.corpus.utterance import Utterance
from storage.store.reader import Store

_MAX_SECONDS = 3600  # that are learnt from
_STRETCH_SECONDS = 480
_MIN_STRETCH_SECONDS = 5
_UNKNOWN_WORD = (OTHER_SPEECH,) * 5
_MAX_PHONES_PER_SECOND = 16

# How many words a text may be ahead of its guessed place, or behind it.
_UNTIMED_SLACK = 100
_SLACK_PER_ROOT_WORD = 2.0  # for the distance from the nearer end, as in a random walk
_CUE_SLACK = 40
_CUE_DRIFT = 0.045  # between films of 24 and 25 frames a second
_MAX_SLACK = 500


class _Guess(NamedTuple):
    """Where a script's text is likely to be spoken."""

    times: np.ndarray  # seconds into the recording
    places: np.ndarray  # in the text, at those times
    slack: np.ndarray  # for each place, and for the end


class _Plan(NamedTuple):
    script: Script
    guess: _Guess
    utterance: Utterance  # some minutes of it
    slack: int


def _guess_from_cues(script: Script) -> _Guess:
    cues = script.source.cues
    numbers, firsts, counts = np.unique(script.cue_numbers, return_index=True, return_counts=True)
    times = np.array([(cues[number].start, cues[number].end) for number in numbers.tolist()])
    places = np.column_stack([firsts, firsts + counts])
    slack = _CUE_SLACK + _CUE_DRIFT * np.arange(len(script.words) + 1)
    return _Guess(np.sort(times.ravel()), places.ravel(), slack)


def _guesses_from_proportions(scripts: Sequence[Script], phone_counts: np.ndarray) -> Iterator[_Guess]:
    """The scripts have one text, which is taken to run through them in turn, at an even pace."""
    seconds = sum(script.seconds for script in scripts)
    phones_before = np.append(0, np.cumsum(phone_counts))
    places = np.arange(len(phones_before))
    times = seconds * phones_before / phones_before[-1]
    slack = _UNTIMED_SLACK + _SLACK_PER_ROOT_WORD * np.sqrt(np.minimum(places, places[::-1]))
    for script in scripts:
        yield _Guess(times + script.source.start, places, slack)
        times = times - script.seconds


def _natural_order(script: Script) -> list[str]:
    """Sort chapter 2 before chapter 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", script.source.key)]


def _sounds(script: Script, first: int, stop: int, classes: Mapping[str, Sequence[int]]) -> list[list[int]]:
    return [
        [sound for word in typed.words for sound in classes.get(word, _UNKNOWN_WORD)]
        for typed in script.words[first:stop]
    ]


def _guesses(
    scripts: Sequence[Script], classes: Mapping[str, Sequence[int]]
) -> Iterator[tuple[Script, _Guess]]:
    by_text = defaultdict(list)
    for script in scripts:
        if script.source.cues:
            yield script, _guess_from_cues(script)
        else:
            by_text[script.source.text].append(script)
    for sharing in by_text.values():
        first = sharing[0]
        phone_counts = np.array(list(map(len, _sounds(first, 0, len(first.words), classes))))
        # Each of them may have the whole book beside it. Or else they are readings of one passage.
        is_book = phone_counts.sum() > 2 * _MAX_PHONES_PER_SECOND * np.mean([own.seconds for own in sharing])
        for group in [sorted(sharing, key=_natural_order)] if is_book else [[own] for own in sharing]:
            yield from zip(group, _guesses_from_proportions(group, phone_counts), strict=True)


def _plan(scripts: Sequence[Script], classes: Mapping[str, Sequence[int]]) -> list[_Plan]:
    """Choose the stretches whose place in the text is least in doubt."""
    plans = []
    for script, guess in _guesses(scripts, classes):
        count = math.ceil(script.seconds / _STRETCH_SECONDS)
        for start, end in pairwise(np.linspace(script.source.start, script.end, count + 1).tolist()):
            first, last = np.interp([start, end], guess.times, guess.places).astype(int)
            slack = int(guess.slack[first : last + 1].max())
            if last > first and end - start >= _MIN_STRETCH_SECONDS and slack <= _MAX_SLACK:
                plans.append(_Plan(script, guess, script.part(start, end, None, None), slack))
    plans.sort(key=lambda plan: (plan.slack // _UNTIMED_SLACK, random_rank(plan.utterance.key)))
    seconds_before = np.cumsum([0, *(plan.utterance.end - plan.utterance.start for plan in plans[:-1])])
    return plans[: np.searchsorted(seconds_before, _MAX_SECONDS)]


def _stretch(plan: _Plan, frames: np.ndarray, classes: Mapping[str, Sequence[int]]) -> tuple[Stretch, int]:
    """Also returns the place of its first word."""
    script, guess, utterance, slack = plan
    times = np.linspace(utterance.start, utterance.end, len(frames))
    centres = np.interp(times, guess.times, guess.places).astype(np.int64)
    first = max(0, int(centres[0]) - slack)
    stop = min(len(script.words), int(centres[-1]) + slack)
    sounds = _sounds(script, first, stop, classes)
    ends_in_mark = [script.may_pause_after(place) for place in range(first, stop)]
    phone_count = sum(map(len, sounds[centres[0] - first : centres[-1] - first + 1]))
    stretch = Stretch(
        frames=frames,
        text=TextStates.of(sounds, ends_in_mark),
        band_starts=np.maximum(centres - slack - first, 0),
        band_width=2 * slack,
        phone_count=max(phone_count, 1),
        word_count=int(centres[-1] - centres[0]) + 1,
        starts_text=bool(centres[0] == 0),
        ends_text=bool(centres[-1] >= len(script.words) - 1),
    )
    return stretch, first


def _find_phrases(
    stretches: Sequence[Stretch], class_count: int, store: Store, work: Workspace
) -> list[list[Phrase]]:
    def find() -> Outputs:

        def announce(iteration: int) -> None:
            work.start(f"learning where the text is spoken, with no model: pass {iteration} of {ITERATIONS}")

        all_posteriors = learn_states(stretches, class_count, announce)
        texts = (stretch.text for stretch in stretches)
        return Outputs(notes={"phrases": list(map(find_phrases, texts, all_posteriors))})

    arrays = (array for stretch in stretches for array in (*stretch.text, stretch.band_starts))
    inputs = digest_of(store.digest, [array.tobytes() for array in arrays])
    notes = Stage(work.folder, "phrases", inputs).run(find)
    return [[Phrase(*row) for row in rows] for rows in notes["phrases"]]


def first_cuts(
    scripts: Sequence[Script], phones: Mapping[str, Sequence[int]], front_end: FrontEnd, work: Workspace
) -> list[Utterance]:
    """Return short utterances with normalised texts. `phones` has the base phones of each word."""
    all_phones = sorted(set().union(*phones.values()))
    class_of_phone = {phone: number for number, phone in enumerate(all_phones, FIRST_PHONE)}
    classes = {word: [class_of_phone[phone] for phone in own] for word, own in phones.items()}
    plans = _plan([script for script in scripts if script.has_sound and script.words], classes)
    if not plans:
        return []
    corpus = Corpus((plan.utterance for plan in plans), "the long recordings")
    store = compute_features(corpus.by_recording(), front_end, work)
    options = front_end.mel.options
    stretches = []
    first_places = []
    for plan in plans:
        stretch, first_place = _stretch(plan, steady_frames(store[plan.utterance.key], options.kind), classes)
        stretches.append(stretch)
        first_places.append(first_place)

    all_phrases = _find_phrases(stretches, FIRST_PHONE + len(all_phones), store, work)
    frame_seconds = FRAME_STRIDE * options.frame_shift / 1000
    utterances = []
    for plan, first_place, phrases in zip(plans, first_places, all_phrases, strict=True):
        for phrase in phrases:
            typed = plan.script.words[first_place + phrase.first_word : first_place + phrase.stop_word]
            text = " ".join(word.readings[0] for word in typed)
            start = plan.utterance.start + frame_seconds * phrase.start
            end = plan.utterance.start + frame_seconds * phrase.end
            utterances.append(plan.script.part(start, end, text, None))
    return utterances
