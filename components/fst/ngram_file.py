"""OpenFst's `ngram` file. It stores a tree of histories as bits, and leaves the arcs' targets to be found."""

import struct

import numba
import numpy as np

from components.backends.cpu.cache import cached
from components.fst.files import Header
from components.fst.fst import Arcs, Transducer
from storage.errors import require
from storage.kaldi.wire import Reader

_START = 1  # state 0 is the empty history


def _ones(reader: Reader, bits: int) -> np.ndarray:
    packed = np.frombuffer(reader.bytes(8 * ((bits + 63) // 64)), np.uint8)
    return np.flatnonzero(np.unpackbits(packed, count=bits, bitorder="little"))


def _owners(reader: Reader, bits: int, count: int) -> np.ndarray:
    """Each owner has a 1 for each thing, and then a 0. The first 0 comes before them all."""
    require(len(ones := _ones(reader, bits)) == count, "its table of histories is damaged")
    return ones - np.arange(count) - 1


@cached(numba.njit(nogil=True))
def _targets(
    parents: np.ndarray, oldest_words: np.ndarray, sources: np.ndarray, words: np.ndarray
) -> np.ndarray:
    """The longest history that ends as each arc's does. A state's parent lacks its oldest word."""
    first_children = np.searchsorted(parents, np.arange(len(parents) + 1))
    targets, newest_last = np.zeros(len(sources), np.int32), np.empty(len(parents) + 1, np.int32)
    for arc in range(len(sources)):
        state, length = sources[arc], 0
        while state > 0:
            newest_last[length], state, length = oldest_words[state], parents[state], length + 1
        newest_last[length] = words[arc]
        for word in newest_last[length::-1]:
            first, stop = first_children[state], first_children[state + 1]
            child = first + np.searchsorted(oldest_words[first:stop], word)
            if child == stop or oldest_words[child] != word:
                break
            state = child
        targets[arc] = state
    return targets


def read_ngram(reader: Reader, header: Header) -> Transducer:
    states, futures, endings = struct.unpack("<QQQ", reader.bytes(24))
    require(states == header.states > _START, "its table of histories is damaged")

    def numbers(count: int, dtype: str) -> np.ndarray:
        return np.frombuffer(reader.bytes(4 * count), dtype).copy()

    parents, sources = _owners(reader, 2 * states + 1, states), _owners(reader, futures + states + 1, futures)
    ending, longer = _ones(reader, states), np.arange(1, states)
    is_tree = parents[0] == -1 and parents[1] == 0 and (parents[1:] < longer).all()
    is_sound = len(ending) == endings and futures and 0 <= sources[0] <= sources[-1] < states
    require(is_tree and is_sound, "its table of histories is damaged")
    oldest_words, words = numbers(states + 1, "<i4"), numbers(futures, "<i4")
    backoffs, finals = numbers(states + 1, "<f4"), np.full(states, np.inf)
    finals[ending] = numbers(endings, "<f4")
    spoken = Arcs(
        sources, _targets(parents, oldest_words, sources, words), words, words, numbers(futures, "<f4")
    )
    return Transducer.of(_START, finals, [Arcs(longer, parents[1:], 0, 0, backoffs[1:states]), spoken])
