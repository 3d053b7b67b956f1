"""Aligning a lexicon's letters to its phones, by expectation-maximisation.

Each letter stands for a run of phones, which may be empty. A letter with its run is a graphone. An entry's
lattice has a node for each count of letters and of phones so far, and a graphone on each arc.
"""

import math
from typing import NamedTuple

import numpy as np

from components.fst.jit import kernel
from components.language.guessing.sequences import Sequences

MAX_RUN = 6  # phones for one letter. A Chinese character needs four or so

_USUAL_RUN = 2  # phones, as for the letter x
_SHARE_TO_FIT = 0.99  # of the entries. The others are abbreviations
_ITERATIONS = 8
_SAMPLED_ARCS = 2_000_000  # which EM learns from; and as many are aligned at a time
_SAMPLES_PER_LETTER = 10
_FIRST_WEIGHT = 0.1  # for each phone that a run has more or fewer than one
_MIN_PROBABILITY = 1e-7


class Alignment(NamedTuple):
    """Graphones are numbered in the order of their letters."""

    entries: Sequences  # of graphones. Those that cannot be aligned are left out
    letters: np.ndarray  # of each graphone
    phones: Sequences  # of each graphone


class _Lattices(NamedTuple):
    """The arcs of each lattice are in topological order, and its nodes are numbered from 0."""

    starts: np.ndarray  # of each lattice's arcs
    sources: np.ndarray
    targets: np.ndarray
    keys: np.ndarray  # of the graphones: the letter times the number of runs, plus the run


class _Runs(NamedTuple):
    numbers: np.ndarray  # by length, and by the place in the lexicon's phones where the run starts
    phones: Sequences  # of each


def _number_runs(phones: Sequences, max_length: int) -> _Runs:
    numbers = np.zeros((max_length + 1, len(phones.items) + 1), np.int32)
    phones_left = np.repeat(phones.starts[1:], phones.lengths()) - np.arange(len(phones.items))
    phone_count = phones.items.max() + 1
    items = []
    lengths = [0]
    for length in range(1, max_length + 1):
        places = np.flatnonzero(phones_left >= length)
        keys = numbers[length - 1, places].astype(np.int64) * phone_count + phones.items[places + length - 1]
        _, firsts, run_of_place = np.unique(keys, return_index=True, return_inverse=True)
        numbers[length, places] = len(lengths) + run_of_place
        items.append(phones.items[places[firsts, None] + np.arange(length)].ravel())
        lengths += [length] * len(firsts)
    return _Runs(numbers, Sequences.of_lengths(np.concatenate(items), np.array(lengths)))


@kernel
def _fill_lattices(
    entries: np.ndarray,
    letters: Sequences,
    phone_starts: np.ndarray,
    run_numbers: np.ndarray,
    run_count: int,
    lattices: _Lattices,
) -> None:
    """Write the arcs that lie on a whole path."""
    max_run = len(run_numbers) - 1
    arc = 0
    for number, entry in enumerate(entries):
        letter_count = letters.starts[entry + 1] - letters.starts[entry]
        phone_count = phone_starts[entry + 1] - phone_starts[entry]
        for place in range(letter_count):
            letter = letters.items[letters.starts[entry] + place]
            min_end = phone_count - max_run * (letter_count - place - 1)
            for start in range(min(phone_count, max_run * place) + 1):
                for end in range(max(start, min_end), min(start + max_run, phone_count) + 1):
                    run = run_numbers[end - start, phone_starts[entry] + start]
                    lattices.sources[arc] = place * (phone_count + 1) + start
                    lattices.targets[arc] = (place + 1) * (phone_count + 1) + end
                    lattices.keys[arc] = letter * run_count + run
                    arc += 1
        lattices.starts[number + 1] = arc


@kernel
def _add_expected_counts(
    lattices: _Lattices,
    graphones: np.ndarray,
    probabilities: np.ndarray,
    forward: np.ndarray,
    backward: np.ndarray,
    counts: np.ndarray,
) -> None:
    for number in range(len(lattices.starts) - 1):
        first = lattices.starts[number]
        last = lattices.starts[number + 1] - 1
        final = lattices.targets[last]
        forward[: final + 1] = 0.0
        backward[: final + 1] = 0.0
        forward[0] = 1.0
        for arc in range(first, last + 1):
            forward[lattices.targets[arc]] += forward[lattices.sources[arc]] * probabilities[graphones[arc]]
        if forward[final] < 1e-300:
            continue
        backward[final] = 1.0 / forward[final]
        for arc in range(last, first - 1, -1):
            onward = probabilities[graphones[arc]] * backward[lattices.targets[arc]]
            backward[lattices.sources[arc]] += onward
            counts[graphones[arc]] += forward[lattices.sources[arc]] * onward


@kernel
def _write_best_paths(
    lattices: _Lattices, arc_costs: np.ndarray, costs: np.ndarray, best_arcs: np.ndarray, paths: Sequences
) -> None:
    for number in range(len(lattices.starts) - 1):
        node = lattices.targets[lattices.starts[number + 1] - 1]
        costs[: node + 1] = np.inf
        costs[0] = 0.0
        for arc in range(lattices.starts[number], lattices.starts[number + 1]):
            cost = costs[lattices.sources[arc]] + arc_costs[arc]
            if cost < costs[lattices.targets[arc]]:
                costs[lattices.targets[arc]] = cost
                best_arcs[lattices.targets[arc]] = arc
        for place in range(paths.starts[number + 1] - 1, paths.starts[number] - 1, -1):
            paths.items[place] = lattices.keys[best_arcs[node]]
            node = lattices.sources[best_arcs[node]]


class _Aligner:
    def __init__(self, letters: Sequences, phones: Sequences, max_run: int) -> None:
        self._letters = letters
        self._phones = phones
        self.runs = _number_runs(phones, max_run)
        self.run_count = len(self.runs.phones.starts) - 1
        self.max_arcs = letters.lengths() * (phones.lengths() + 1) * (max_run + 1)  # of each entry
        self._max_nodes = (letters.lengths().max() + 1) * (phones.lengths().max() + 1)

    def _lattices(self, entries: np.ndarray) -> _Lattices:
        size = self.max_arcs[entries].sum()
        lattices = _Lattices(
            starts=np.zeros(len(entries) + 1, np.int64),
            sources=np.empty(size, np.int32),
            targets=np.empty(size, np.int32),
            keys=np.empty(size, np.int64),
        )
        _fill_lattices(
            entries, self._letters, self._phones.starts, self.runs.numbers, self.run_count, lattices
        )
        return lattices._replace(keys=lattices.keys[: lattices.starts[-1]])

    def learn(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted keys of the likely graphones, and the cost of each given its letter."""
        lattices = self._lattices(entries)
        keys, graphones = np.unique(lattices.keys, return_inverse=True)
        letters, runs = np.divmod(keys, self.run_count)
        probabilities = _FIRST_WEIGHT ** np.abs(self.runs.phones.lengths()[runs] - 1)
        forward = np.empty(self._max_nodes)
        backward = np.empty(self._max_nodes)
        for _ in range(_ITERATIONS):
            counts = np.full(len(keys), 1e-30)
            _add_expected_counts(lattices, graphones, probabilities, forward, backward, counts)
            probabilities = counts / np.bincount(letters, counts)[letters]
        is_likely = probabilities > _MIN_PROBABILITY
        # In whole numbers, the two ways to align a double letter tie exactly, so the same one always wins.
        return keys[is_likely], np.round(-1000 * np.log(probabilities[is_likely]))

    def best_paths(self, entries: np.ndarray, keys: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Return the key of the graphone of each letter of these entries."""
        lattices = self._lattices(entries)
        places = np.minimum(np.searchsorted(keys, lattices.keys), len(keys) - 1)
        max_cost = round(-1000 * math.log(_MIN_PROBABILITY))
        arc_costs = np.where(keys[places] == lattices.keys, costs[places], max_cost)
        paths = self._letters.take(entries)
        best_arcs = np.empty(self._max_nodes, np.int64)
        _write_best_paths(lattices, arc_costs, np.empty(self._max_nodes), best_arcs, paths)
        return paths.items


def align(letters: Sequences, phones: Sequences) -> Alignment:
    """Align a lexicon. No entry may have more than MAX_RUN phones for each letter."""
    needed_runs = -(-phones.lengths() // letters.lengths())
    max_run = max(_USUAL_RUN, int(np.quantile(needed_runs, _SHARE_TO_FIT, method="higher")))
    entries = np.flatnonzero(needed_runs <= max_run)
    letters = letters.take(entries)
    aligner = _Aligner(letters, phones.take(entries), max_run)

    entries = np.arange(len(entries))
    block_count = math.ceil(aligner.max_arcs.sum() / _SAMPLED_ARCS)
    sample = np.union1d(entries[::block_count], letters.first_with_each_item(_SAMPLES_PER_LETTER))
    keys, costs = aligner.learn(sample)
    paths = [aligner.best_paths(block, keys, costs) for block in np.array_split(entries, block_count)]

    keys, graphones = np.unique(np.concatenate(paths), return_inverse=True)
    graphone_letters, runs = np.divmod(keys, aligner.run_count)
    return Alignment(Sequences(graphones, letters.starts), graphone_letters, aligner.runs.phones.take(runs))
