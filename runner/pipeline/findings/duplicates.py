"""Finding the utterances of one corpus that repeat another's audio."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from runner.pipeline.findings.finding import Finding
from runner.pipeline.survey import AudioFacts, Surveyed
from storage.audio.fingerprint import certain_likeness, similarities

# Of the takes of one text, each is compared with at least so many that are next in length. Comparing all
# pairs would take quadratic time, where a corpus has few texts.
_NEIGHBOURS = 500


def _copies_among(keys: list[str], facts: Mapping[str, AudioFacts], text: str) -> Iterator[tuple[str, str]]:
    """Yield each take of a text that sounds like an earlier one, with that one."""
    by_length = np.argsort([facts[key].seconds for key in keys], kind="stable")
    for first in range(0, max(1, len(keys) - _NEIGHBOURS), _NEIGHBOURS):
        some = [keys[number] for number in np.sort(by_length[first : first + 2 * _NEIGHBOURS])]
        contours = [facts[key].contour for key in some]
        is_copy = np.tril(similarities(contours, contours) >= certain_likeness(text), -1)
        for row in np.flatnonzero(is_copy.any(axis=1)):
            yield some[row], some[is_copy[row].argmax()]


def find_duplicates(audio: Surveyed) -> list[Finding]:
    """The transcripts must be normalised. The first of some copies counts as the original."""
    duplicates = {}
    conflicts = {}
    first_with_digest: dict[str, int] = {}
    keys_by_text = defaultdict(list)
    for position, (key, text) in enumerate(zip(audio.corpus.keys(), audio.corpus.texts(), strict=True)):
        facts = audio.facts[key]
        if facts.is_silent:
            continue
        first = first_with_digest.setdefault(facts.digest, position)
        if first == position:
            if text:
                keys_by_text[text].append(key)
            continue
        original = audio.corpus[first]
        duplicates[key] = f"the same samples as {original.key}"
        if text and original.text and text != original.text:
            conflicts[key] = f"other words than {original.key}"

    for text, keys in keys_by_text.items():
        if len(keys) > 1:
            for key, original_key in _copies_among(keys, audio.facts, text):
                duplicates.setdefault(key, f"the same words and sound as {original_key}")
    return [
        Finding(kind="duplicate", title="Duplicates", remedy="Keep one of each", cases=duplicates),
        Finding(
            kind="conflicting_text",
            title="Duplicates whose transcripts differ",
            remedy="Listen to them, and keep the right transcript",
            cases=conflicts,
        ),
    ]
