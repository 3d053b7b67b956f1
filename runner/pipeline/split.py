"""Keeping the held-out speech apart from the training speech, under whatever name or speed it comes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from runner.cluster.digests import digest_of_list, files_digest
from runner.pipeline.labelling.copies import labelled_copies
from runner.pipeline.survey import Surveyed, survey
from runner.pipeline.words import commonest
from runner.pipeline.workspace import Workspace
from runner.runs.audio_record import AudioRecord, began_unchecked
from storage.audio.fingerprint import LIKELY_COPY, certain_likeness, similarities
from storage.corpus.splitting import MIN_SPEAKERS, HeldOutUnit, Split, speaker_names
from storage.corpus.utterance import Utterance
from storage.errors import InputError, require
from storage.io.folder import Folder
from storage.io.streams import file_stamp, stamped_size
from storage.text.normaliser import Normaliser

_MIN_SHARED_TIME = 0.5  # of the shorter of two segments. Neighbours are often padded into each other
_CONTOURS_AT_ONCE = 1000


class Copy(NamedTuple):
    """A held-out utterance and a training one that have the same speech."""

    held_out: Utterance
    training: Utterance
    is_certain: bool


def _same_samples(held_out: Surveyed, training: Surveyed) -> Iterator[Copy]:
    by_digest = defaultdict(list)
    for utterance in held_out.corpus:
        facts = held_out.facts[utterance.key]
        if not facts.is_silent:
            by_digest[facts.digest].append(utterance)
    for position, key in enumerate(training.corpus.keys()):
        for twin in by_digest.get(training.facts[key].digest, ()):
            yield Copy(twin, training.corpus[position], is_certain=True)


def _share_time(first: Utterance, first_seconds: float, second: Utterance, second_seconds: float) -> bool:
    if None not in (first.channel, second.channel) and first.channel != second.channel:
        return False
    shared = min(first.start + first_seconds, second.start + second_seconds) - max(first.start, second.start)
    return shared > _MIN_SHARED_TIME * min(first_seconds, second_seconds)


def _is_segment(utterance: Utterance) -> bool:
    return utterance.start > 0 or utterance.end < np.inf


def _same_stretches(held_out: Surveyed, training: Surveyed) -> Iterator[Copy]:
    """Find the segments that are cut otherwise from the same stretch of a recording, or of its copy."""

    @cache
    def size_of(path: str) -> int | str:
        return stamped_size(file_stamp(path)) or path

    @cache
    def content_of(path: str) -> str:
        return files_digest([path]) or path

    # Only files of one size are read, and then only if a segment is at stake.
    all_by_size = defaultdict(list)
    segments_by_size = defaultdict(list)
    for utterance in held_out.corpus:
        all_by_size[size_of(str(utterance.audio))].append(utterance)
        if _is_segment(utterance):
            segments_by_size[size_of(str(utterance.audio))].append(utterance)
    for utterance in training.corpus:
        by_size = all_by_size if _is_segment(utterance) else segments_by_size
        path = str(utterance.audio)
        seconds = training.facts[utterance.key].seconds
        for other in by_size.get(size_of(path), ()) if by_size else ():
            other_path = str(other.audio)
            if (
                other.offset == utterance.offset
                and _share_time(utterance, seconds, other, held_out.facts[other.key].seconds)
                and (path == other_path or content_of(path) == content_of(other_path))
            ):
                yield Copy(other, utterance, is_certain=True)


def _alike_in_sound(held_out: Surveyed, training: Surveyed) -> Iterator[Copy]:
    """Find the utterances with the same words whose loudness rises and falls alike."""
    normaliser = Normaliser((), is_open=True)
    held_out_by_text = defaultdict(list)
    for utterance in held_out.corpus:
        held_out_by_text[normaliser.normalise(utterance.text or "")].append(utterance)
    positions_by_text = defaultdict(list)
    for position, typed in enumerate(training.corpus.texts()):
        text = normaliser.normalise(typed or "")
        if text in held_out_by_text:
            positions_by_text[text].append(position)

    for text, positions in positions_by_text.items():
        twins = held_out_by_text[text]
        certain_from = certain_likeness(text)
        starts = range(0, len(twins), _CONTOURS_AT_ONCE), range(0, len(positions), _CONTOURS_AT_ONCE)
        for first_twin, first_position in product(*starts):
            some_twins = twins[first_twin : first_twin + _CONTOURS_AT_ONCE]
            some = training.corpus[np.array(positions[first_position : first_position + _CONTOURS_AT_ONCE])]
            likeness = similarities(
                (held_out.facts[twin.key].contour for twin in some_twins),
                (training.facts[key].contour for key in some.keys()),  # noqa: SIM118
            )
            for row, column in np.argwhere(likeness >= LIKELY_COPY).tolist():
                yield Copy(some_twins[row], some[column], bool(likeness[row, column] >= certain_from))


def find_copies(held_out: Surveyed, training: Surveyed) -> list[Copy]:
    return [
        *_same_samples(held_out, training),
        *_same_stretches(held_out, training),
        *_alike_in_sound(held_out, training),
        *(Copy(*pair, is_certain=False) for pair in labelled_copies(held_out.corpus, training.corpus)),
    ]


def without_copies_of(held_out: Surveyed, training: Surveyed, work: Workspace) -> Surveyed:
    """Return the training speech without its copies of held-out speech."""
    copies = find_copies(held_out, training)
    keys = {copy.training.key for copy in copies}
    if copies:
        work.note(
            f"{len(keys):,} utterances are copies of held-out ones, as {copies[0].training.key} is of"
            f" {copies[0].held_out.key}, so they are not trained on"
        )
    return training.without(keys)


def _unheard_part(held_out: Surveyed, training: Surveyed, is_given: bool, work: Workspace) -> Surveyed:
    """Return the held-out speech that has no copy in training. Refuse a --valid that clearly overlaps it."""
    copies = find_copies(held_out, training)
    if not copies:
        return held_out
    keys = {copy.held_out.key for copy in copies}
    example = max(copies, key=lambda copy: copy.is_certain)
    pair = f"{example.held_out.label} is {example.training.label}"
    if is_given and (example.is_certain or 2 * len(keys) > len(held_out.corpus)):
        raise InputError(
            f"--valid {held_out.corpus.name} overlaps the training audio, which would flatter its score:"
            f" {len(keys):,} of its {len(held_out.corpus):,} utterances are there too. For one, {pair}."
            " Take them out of either side"
        )
    require(len(keys) < len(held_out.corpus), f"all the held-out speech has copies in training: {pair}")
    work.note(f"{len(keys):,} held-out utterances seem to be in training too, and are not scored: {pair}")
    return held_out.without(keys)


def _audio_record(training: Surveyed, others: list[Surveyed]) -> AudioRecord:
    sets = [Surveyed(corpus.by_key(), facts) for corpus, facts in (training, *others)]
    samples = digest_of_list(facts[key].digest for corpus, facts in sets for key in corpus.keys())  # noqa: SIM118
    spans = [utterance.span for corpus, _ in sets for utterance in corpus]
    stamps = [file_stamp(span.recording.path) for span in spans]
    return AudioRecord(samples, digest_of_list(zip(spans, stamps, strict=True)) if all(stamps) else None)


def _note_held_out(split: Split, work: Workspace) -> None:
    if split.unit is HeldOutUnit.SPEAKERS:
        names = Counter(speaker_names(split.held_out))
        work.note(f"whole speakers are held out, and not trained on: {commonest(names)}")
    elif split.unit is HeldOutUnit.RECORDINGS:
        work.note(f"whole recordings are held out, since it takes {MIN_SPEAKERS} named speakers to spare one")
    elif split.unit is HeldOutUnit.UTTERANCES:
        work.note("single utterances are held out, and neither whole speakers nor whole recordings")


def survey_and_separate(
    split: Split, run_folder: Folder, work: Workspace, other_audio: Iterable[Surveyed] = ()
) -> tuple[Surveyed, Surveyed]:
    """Survey both sides, and see that they share no speech. Returns the training side and the held-out one.

    A run that has begun is refused any other audio than it began with.
    """
    _note_held_out(split, work)
    held_out = survey(split.held_out, "held-out", work)
    training = survey(split.training, "training", work)
    _audio_record(training, list(other_audio)).keep_to(run_folder)
    is_given = split.unit is HeldOutUnit.GIVEN
    if is_given or began_unchecked(run_folder):  # then the training side must stay as it is
        return training, _unheard_part(held_out, training, is_given, work)
    return without_copies_of(held_out, training, work), held_out
