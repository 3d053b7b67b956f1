"""G.carpa: the large language model with which Vosk rescores, in the form of Kaldi's ConstArpaLm."""

import io
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from components.language.language_model import LanguageModel
from components.language.ngram.acceptor import MAX_ORDER
from components.language.ngram.const_records import (
    DAMAGED,
    HEAD,
    lay_out,
    read_heads,
    read_successors,
    renumber_successors,
)
from components.language.ngram.table import ABSENT, BOUNDARY, NGrams, from_listings
from components.language.symbols import RESERVED_WORDS
from storage.errors import error_context, require
from storage.io.streams import open_input
from storage.kaldi.wire import Reader, Writer

_LOG_OF_ZERO = -99 * np.log(10)
_NO_WORD = -1
_NO_RECORD = 0
_NUMBERS_PER_BLOCK = 1 << 22


def _read_array(reader: Reader, name: str, dtype: str) -> np.ndarray:
    reader.expect(f"<{name}>")
    count = reader.int()
    data = bytearray()
    for first in range(0, count, _NUMBERS_PER_BLOCK):
        data += reader.bytes(min(_NUMBERS_PER_BLOCK, count - first) * np.dtype(dtype).itemsize)
    reader.expect(f"</{name}>")
    return np.frombuffer(data, dtype)


@dataclass
class ConstArpa:
    special_words: list[int]  # <s>, </s> and any <unk>
    order: int
    histories: np.ndarray
    unigrams: np.ndarray  # by word, one more than the place of its record
    far_offsets: np.ndarray  # those that are too large for a record
    new_unigrams: bytes = b""  # records that follow `histories`, which may be too large to copy

    @classmethod
    def read(cls, path: str) -> "ConstArpa":
        with open_input(path, "a language model") as stream, error_context(path):
            reader = Reader.open(stream)
            require(reader.binary, "expected the binary file that arpa-to-const-arpa writes")
            reader.expect("<ConstArpaLm>", "<LmInfo>")
            special_words = [reader.int() for _ in range(3)]
            order = reader.int()
            reader.expect("</LmInfo>")
            histories = _read_array(reader, "LmStates", "<i4")
            unigrams = _read_array(reader, "LmUnigram", "<i8")
            far_offsets = _read_array(reader, "LmOverflow", "<i8")
            reader.expect("</ConstArpaLm>")
            require(max(special_words) < len(unigrams), DAMAGED)
        return cls(special_words, order, histories, unigrams, far_offsets)

    @classmethod
    def from_model(cls, model: LanguageModel, numbers: Mapping[str, int]) -> "ConstArpa":
        """`numbers` is all of words.txt, with <s> and </s>. The model's other words are dropped."""
        model = model.restricted_to(numbers)
        start = numbers["<s>"]
        end = numbers["</s>"]
        labels = model.labels(numbers)
        labels[BOUNDARY] = end
        records, places = lay_out(model.table, labels)
        unigrams = np.full(max(numbers.values()) + 1, _NO_RECORD, "<i8")
        unigrams[labels] = 1 + places

        # In the table, one unigram is both. <s> takes its record, and </s> gets a new one.
        unigrams[start] = unigrams[end]
        unigrams[end] = _NO_RECORD
        records.view("<f4")[places[BOUNDARY]] = _LOG_OF_ZERO
        result = cls([start, end, _NO_WORD], len(model.ngram_counts), records, unigrams, np.zeros(0, "<i8"))
        result.add_words([end], -float(model.table[0].costs[BOUNDARY]))
        return result

    def to_model(self, words: Mapping[int, str]) -> LanguageModel:
        """Read the n-grams back, but for those that have a word whose number is not among `words`."""
        records = self.histories
        if self.new_unigrams:
            records = np.append(records, np.frombuffer(self.new_unigrams, "<i4"))
        start, end, _ = self.special_words
        require(
            self.order <= MAX_ORDER and min(start, end) >= 0 and self.unigrams[[start, end]].all(), DAMAGED
        )
        present = np.flatnonzero(self.unigrams).tolist()
        labels = [label for label in present if label in words and words[label] not in RESERVED_WORDS]
        new_numbers = np.full(self.word_count, ABSENT, np.int32)
        new_numbers[[end, *labels]] = np.arange(len(labels) + 1)

        places = self.unigrams[[start, *labels]] - 1
        costs, backoff_costs = read_heads(records, places)
        costs[BOUNDARY] = read_heads(records, self.unigrams[[end]] - 1)[0][0]
        unigrams = NGrams.of_words(costs).with_backoff_costs(backoff_costs)
        rows = unigrams.words[:, None]
        listings = []
        for _ in range(1, self.order):
            listing, rows, places = read_successors(records, self.far_offsets, rows, places, new_numbers)
            listings.append(listing)
        return LanguageModel([words[label] for label in labels], from_listings(unigrams, listings))

    @property
    def word_count(self) -> int:
        """One more than the highest number of a word."""
        return len(self.unigrams)

    def renumber(self, new_numbers: np.ndarray) -> None:
        """Give each word the number new_numbers[word]. No two may share one."""
        require(renumber_successors(self.histories, new_numbers), DAMAGED)
        unigrams = np.full(new_numbers.max() + 1, _NO_RECORD, "<i8")
        unigrams[new_numbers] = self.unigrams
        self.unigrams = unigrams
        self.special_words = [
            word if word == _NO_WORD else int(new_numbers[word]) for word in self.special_words
        ]

    def add_words(self, words: list[int], log_probability: float) -> None:
        """Let those of these words that it lacks come anywhere, with this natural logarithm."""
        self.unigrams = np.pad(self.unigrams, (0, max(0, max(words) + 1 - self.word_count)))
        lacking = [word for word in words if self.unigrams[word] == _NO_RECORD]
        first_place = len(self.histories) + len(self.new_unigrams) // self.histories.itemsize
        self.unigrams[lacking] = 1 + first_place + HEAD * np.arange(len(lacking))
        self.new_unigrams += struct.pack("<ffi", log_probability, 0.0, 0) * len(lacking)

    def blocks(self) -> Iterator[bytes]:
        """Yield the file in blocks."""
        head = io.BytesIO()
        writer = Writer.open(head, binary=True)
        writer.token("<ConstArpaLm>", "<LmInfo>")
        for value in (*self.special_words, self.order):
            writer.int(value)
        writer.token("</LmInfo>", "<LmStates>")
        size = len(self.histories) + len(self.new_unigrams) // self.histories.itemsize
        writer.bytes(struct.pack("<bq", 8, size))  # Kaldi's form of a 64-bit integer
        yield head.getvalue()

        for first in range(0, len(self.histories), _NUMBERS_PER_BLOCK):
            yield self.histories[first : first + _NUMBERS_PER_BLOCK].tobytes()
        yield self.new_unigrams

        tail = io.BytesIO()
        writer = Writer(tail, binary=True)
        writer.token("</LmStates>")
        for name, values in ("LmUnigram", self.unigrams), ("LmOverflow", self.far_offsets):
            writer.token(f"<{name}>")
            writer.int(len(values))
            writer.bytes(values.tobytes())
            writer.token(f"</{name}>")
        writer.token("</ConstArpaLm>")
        yield tail.getvalue()
