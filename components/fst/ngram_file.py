"""OpenFst's `ngram` kind. It stores a tree of histories as bits, and leaves out the arcs' targets."""

import struct

import numpy as np

from components.fst.fst import EPSILON, Arcs, Fst
from components.fst.header import Header, header_bytes
from components.fst.jit import kernel
from components.fst.writing import sorted_properties
from storage.errors import require
from storage.kaldi.wire import Reader

# What the file grows by, with the bits that say whose each arc and state is.
BYTES_PER_NGRAM = 8.125
BYTES_PER_HISTORY = 8.5

_START = 1  # state 0 is the empty history
_NONE = -1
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


@kernel
def _oldest_words(grammar: Fst) -> np.ndarray:
    """Find the word with which each history begins: the first on the shortest way there from state 0."""
    oldest_words = np.full(len(grammar.finals), _NONE, np.int32)
    oldest_words[0] = EPSILON
    oldest_words[grammar.start] = EPSILON  # stands for <s>
    queue: list = [0, np.int64(grammar.start)]
    for state in queue:
        for arc in range(grammar.first_arcs[state], grammar.first_arcs[state + 1]):
            target = np.int64(grammar.targets[arc])
            if grammar.outputs[arc] != EPSILON and oldest_words[target] == _NONE:
                oldest_words[target] = oldest_words[state] if state else grammar.outputs[arc]
                queue.append(target)
    return oldest_words


def _file_order(parents: np.ndarray, oldest_words: np.ndarray) -> np.ndarray:
    """List the states by the length of their histories, then by their parents, then by their oldest words."""
    places = np.full(len(parents), _NONE)
    places[0] = 0
    placed_count = 1
    while len(level := np.flatnonzero((places == _NONE) & (places[parents] != _NONE))):
        level = level[np.lexsort((oldest_words[level], places[parents[level]]))]
        places[level] = placed_count + np.arange(len(level))
        placed_count += len(level)
    return np.argsort(places)


def _bits(ones: np.ndarray, bit_count: int) -> bytes:
    bits = np.zeros(64 * ((bit_count + 63) // 64), bool)
    bits[ones] = True
    return np.packbits(bits, bitorder="little").tobytes()


def _owner_bits(owners: np.ndarray, bit_count: int) -> bytes:
    return _bits(owners + np.arange(len(owners)) + 1, bit_count)


def ngram_blocks(grammar: Fst) -> list[bytes]:
    """Return the file in blocks, for an n-gram model's grammar whose state 0 is the empty history."""
    arcs = grammar.arcs()
    backoff_arcs = arcs.select(grammar.outputs == EPSILON)
    parents = np.append(0, backoff_arcs.targets)
    oldest_words = _oldest_words(grammar)
    assert np.array_equal(backoff_arcs.sources, np.arange(1, grammar.state_count)), "each history backs off"
    order = _file_order(parents, oldest_words)
    places = np.argsort(order).astype(np.int32)
    parents = np.append(_NONE, places[parents[order[1:]]])
    oldest_words = np.append(np.int32(_NONE), oldest_words[order[1:]])
    backoff_costs = np.append(np.inf, backoff_arcs.costs)[order]
    finals = grammar.finals[order]
    final_states = np.flatnonzero(np.isfinite(finals))

    word_arcs = np.flatnonzero(grammar.outputs != EPSILON)
    sources = places[grammar.sources()[word_arcs]]
    by_source = np.argsort(sources, kind="stable")
    word_arcs = word_arcs[by_source]
    sources = sources[by_source]
    words = grammar.outputs[word_arcs]
    implied_targets = _arc_targets(parents, oldest_words, sources, words)
    assert np.array_equal(implied_targets, places[grammar.targets[word_arcs]]), "arcs lead to their histories"

    state_count = grammar.state_count
    properties = sorted_properties(grammar)
    return [
        header_bytes(
            "ngram", version=4, properties=properties, start=_START, state_count=state_count, arc_count=0
        ),
        struct.pack("<QQQ", state_count, len(words), len(final_states)),
        _owner_bits(parents, 2 * state_count + 1),
        _owner_bits(sources, len(words) + state_count + 1),
        _bits(final_states, state_count),
        np.append(oldest_words, 0).astype("<i4").tobytes(),
        words.astype("<i4").tobytes(),
        np.append(backoff_costs, 0).astype("<f4").tobytes(),
        finals[final_states].astype("<f4").tobytes(),
        np.append(grammar.costs[word_arcs], 0).astype("<f4").tobytes(),
    ]
