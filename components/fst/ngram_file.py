"""Reading OpenFst's `ngram` kind. It stores a tree of histories as bits, and leaves out the arcs' targets."""

import struct

import numpy as np

from components.fst.fst import EPSILON, Arcs, Fst
from components.fst.header import Header
from components.fst.jit import kernel
from storage.errors import require
from storage.kaldi.wire import Reader

_START = 1  # state 0 is the empty history
_DAMAGED = "its table of histories is damaged"


def _read_set_bits(reader: Reader, bit_count: int) -> np.ndarray:
    """Read a bit vector, and return the positions of its ones."""
    packed = np.frombuffer(reader.bytes(8 * ((bit_count + 63) // 64)), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, count=bit_count, bitorder="little"))


def _read_owners(reader: Reader, bit_count: int, item_count: int) -> np.ndarray:
    """Read which state each item belongs to. A state has a 1 for each of its items, and a 0 before them."""
    ones = _read_set_bits(reader, bit_count)
    require(len(ones) == item_count, _DAMAGED)
    return ones - np.arange(item_count) - 1


def _read_numbers(reader: Reader, count: int, dtype: str) -> np.ndarray:
    return np.frombuffer(reader.bytes(4 * count), dtype).copy()


@kernel
def _arc_targets(
    parents: np.ndarray, oldest_words: np.ndarray, sources: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """Find for each arc the longest history that its source's history and its word end in.

    A state's parent has the same history without its oldest word.
    """
    first_children = np.searchsorted(parents, np.arange(len(parents) + 1))
    targets = np.zeros(len(sources), np.int32)
    history = np.empty(len(parents) + 1, np.int32)  # the oldest word first
    for arc in range(len(sources)):
        state = sources[arc]
        length = 0
        while state > 0:
            history[length] = oldest_words[state]
            state = parents[state]
            length += 1
        history[length] = words[arc]
        for word in history[length::-1]:
            first = first_children[state]
            stop = first_children[state + 1]
            child = first + np.searchsorted(oldest_words[first:stop], word)
            if child == stop or oldest_words[child] != word:
                break
            state = child
        targets[arc] = state
    return targets


def read_ngram(reader: Reader, header: Header) -> Fst:
    state_count, arc_count, final_count = struct.unpack("<QQQ", reader.bytes(24))
    require(state_count == header.state_count > _START, _DAMAGED)
    parents = _read_owners(reader, 2 * state_count + 1, state_count)
    sources = _read_owners(reader, arc_count + state_count + 1, arc_count)
    final_states = _read_set_bits(reader, state_count)
    longer_histories = np.arange(1, state_count)
    require(parents[0] == -1 and parents[1] == 0 and (parents[1:] < longer_histories).all(), _DAMAGED)
    require(len(final_states) == final_count, _DAMAGED)
    require(arc_count and 0 <= sources[0] <= sources[-1] < state_count, _DAMAGED)

    oldest_words = _read_numbers(reader, state_count + 1, "<i4")
    words = _read_numbers(reader, arc_count, "<i4")
    backoff_costs = _read_numbers(reader, state_count + 1, "<f4")
    finals = np.full(state_count, np.inf)
    finals[final_states] = _read_numbers(reader, final_count, "<f4")
    word_costs = _read_numbers(reader, arc_count, "<f4")

    backoff_arcs = Arcs(longer_histories, parents[1:], EPSILON, EPSILON, backoff_costs[1:state_count])
    word_arcs = Arcs(sources, _arc_targets(parents, oldest_words, sources, words), words, words, word_costs)
    return Fst.from_arcs(_START, finals, [backoff_arcs, word_arcs])
