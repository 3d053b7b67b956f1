"""Finding which of a transcript's readings was spoken, such as `nineteen eighty four` for 1984."""

from collections.abc import Sequence

import numpy as np

from components.decoding.alignment import best_phones
from components.fst.algorithms import remove_epsilons
from components.fst.fst import Fst
from components.hmm.hmms import Hmms
from components.language.lexicon import Pronunciation
from components.language.lexicon_graph import PronunciationEntry, PronunciationTable, lexicon_graph

Reading = Sequence[Sequence[Pronunciation]]  # the pronunciations of each word in turn
Stretch = Sequence[Reading]  # the ways to read a part of a transcript, the likeliest first

# Another reading must score so much better than the likeliest, since a first model is often unsure.
_OTHER_READING_COST = 1.5


def _phone_graph(stretches: Sequence[Stretch], optional_silence: int) -> Fst:
    """Make an acceptor of every way to say the stretches. Readings share the words that they begin with."""
    labels: dict[tuple[Pronunciation, ...], int] = {}
    arcs: list[tuple[int, int, int, float]] = []
    start = 0
    state_count = 1
    for readings in filter(any, stretches):  # a tag that the model has no word for is an empty reading
        end = state_count
        state_count += 1
        inner_states: dict[tuple[int, int], int] = {}
        for number, reading in enumerate(readings):
            *first_labels, last_label = (labels.setdefault(tuple(word), len(labels) + 1) for word in reading)
            state = start
            for label in first_labels:
                if (state, label) not in inner_states:
                    inner_states[state, label] = state_count
                    arcs.append((state, state_count, label, 0.0))
                    state_count += 1
                state = inner_states[state, label]
            arcs.append((state, end, last_label, _OTHER_READING_COST if number else 0.0))
        start = end
    finals = np.full(state_count, np.inf)
    finals[start] = 0
    grammar = Fst.acceptor(0, finals, *map(np.array, zip(*arcs, strict=True)))
    table = PronunciationTable.of(
        PronunciationEntry(phones, label) for word, label in labels.items() for phones in word
    )
    graph = lexicon_graph(grammar, table, optional_silence, minimise=False)
    return remove_epsilons(graph.with_labels(graph.inputs))


def _ends(reading: Reading, phones: Pronunciation, start: int, optional_silence: int) -> set[int]:
    """Return the places in `phones`, which has no silences, at which a reading from `start` on may end."""
    places = {start}
    for word in reading:
        choices = [tuple(phone for phone in choice if phone != optional_silence) for choice in word]
        places = {
            place + len(choice)
            for place in places
            for choice in choices
            if phones[place : place + len(choice)] == choice
        }
    return places


def _readings_with(phones: Pronunciation, stretches: Sequence[Stretch], optional_silence: int) -> list[int]:
    """Find the readings that have these phones. Of those that sound the same, the likelier is taken."""
    steps: list[dict[int, tuple[int, int]]] = []  # by each stretch's end: its reading's number, and its start
    starts = [0]
    for readings in stretches:
        step: dict[int, tuple[int, int]] = {}
        for start in starts:
            for number, reading in enumerate(readings):
                for end in sorted(_ends(reading, phones, start, optional_silence)):
                    step.setdefault(end, (number, start))
        steps.append(step)
        starts = list(step)
    numbers = []
    place = len(phones)
    for step in reversed(steps):
        number, place = step[place]
        numbers.append(number)
    return numbers[::-1]


def choose_readings(
    stretches: Sequence[Stretch], optional_silence: int, hmms: Hmms, scores: np.ndarray
) -> list[int] | None:
    """Return the number of each stretch's reading that best fits a network's scores, or None if none can."""
    widest = max(
        sum(len(phones) + 1 for reading in readings for word in reading for phones in word)
        for readings in stretches
    )
    path = best_phones(_phone_graph(stretches, optional_silence), hmms, scores, parallel_phones=widest)
    if path is None:
        return None
    spoken = tuple(phone for phone in path if phone != optional_silence)
    return _readings_with(spoken, stretches, optional_silence)
