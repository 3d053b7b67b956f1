"""The records of Kaldi's ConstArpaLm: one array of 32-bit numbers that holds all its histories."""

import numpy as np

from components.fst.fst import joined_ranges
from components.fst.jit import kernel
from components.language.ngram.table import ABSENT, BOUNDARY, Listing, NGrams, Table
from storage.errors import require

# A history's record has its log-probability, its back-off weight and the count of its successors. Then, in
# the order of the words, each successor has its word and an offset or a log-probability.
HEAD = 3
_BACKOFF = 1
_SUCCESSOR_COUNT = 2
_MAX_NUMBERS = 1 << 30  # so that every offset fits in a record
DAMAGED = "it is damaged"


@kernel
def renumber_successors(histories: np.ndarray, new_numbers: np.ndarray) -> bool:
    """Change the words in place. Returns whether the records were well formed."""
    position = 0
    while position + HEAD <= len(histories):
        first = position + HEAD
        count = histories[position + _SUCCESSOR_COUNT]
        position = first + 2 * count
        if count < 0 or position > len(histories):
            return False
        successors = histories[first:position].reshape(count, 2)
        for row in range(count):
            if not 0 <= successors[row, 0] < len(new_numbers):
                return False
            successors[row, 0] = new_numbers[successors[row, 0]]
        if count > 1:
            successors[:] = successors[np.argsort(successors[:, 0])]
    return position == len(histories)


def _bits(costs: np.ndarray) -> np.ndarray:
    """Return log-probabilities as the integers that a record holds."""
    return (-costs).astype("<f4").view("<i4")


def read_heads(records: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cost and the back-off cost in each of some records."""
    require(((places >= 0) & (places + HEAD <= len(records))).all(), DAMAGED)
    return -records.view("<f4")[places], -records.view("<f4")[places + _BACKOFF]


def read_successors(
    records: np.ndarray,
    far_offsets: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    new_numbers: np.ndarray,
) -> tuple[Listing, np.ndarray, np.ndarray]:
    """List the n-grams that follow some histories. Then come the next histories' rows and places."""
    counts = records[places + _SUCCESSOR_COUNT].astype(np.int64)
    is_inside = (counts >= 0) & (places + HEAD + 2 * counts <= len(records))
    require(is_inside.all() and counts.sum() <= len(records), DAMAGED)
    owners = np.repeat(np.arange(len(places)), counts)
    slots = places[owners] + HEAD + 2 * joined_ranges(np.zeros_like(counts), counts)
    require(((records[slots] >= 0) & (records[slots] < len(new_numbers))).all(), DAMAGED)
    words = new_numbers[records[slots]]
    owners = owners[words != ABSENT]
    links = records[slots[words != ABSENT] + 1]
    rows = np.column_stack([rows[owners], words[words != ABSENT]])

    has_record = links & 1 == 1
    offsets = links[has_record] // 2
    next_places = places[owners[has_record]] + offsets
    is_far = offsets <= 0
    far_numbers = np.abs(links[has_record][is_far].astype(np.int64)) // 2
    require((far_numbers < len(far_offsets)).all(), DAMAGED)
    next_places[is_far] = far_offsets[far_numbers] - 1
    costs = -links.view("<f4")
    backoff_costs = np.zeros(len(rows), np.float32)
    costs[has_record], backoff_costs[has_record] = read_heads(records, next_places)
    goes_on = rows[:, -1] != BOUNDARY
    listing = Listing(rows, costs, np.where(goes_on, backoff_costs, 0))
    return listing, rows[has_record & goes_on], next_places[goes_on[has_record]]


def lay_out(table: Table, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lay out the records, one order after another. Returns them, and the place of each unigram's."""
    successor_counts = [
        np.bincount(longer.histories, minlength=len(ngrams))
        for ngrams, longer in zip(table, [*table[1:], NGrams.empty()], strict=True)
    ]
    sizes = [
        np.where((counts > 0) | (ngrams.backoff_costs != 0) | (level == 0), HEAD + 2 * counts, 0)
        for level, (ngrams, counts) in enumerate(zip(table, successor_counts, strict=True))
    ]
    total = sum(int(level_sizes.sum()) for level_sizes in sizes)
    require(total < _MAX_NUMBERS, "the language model is too large for G.carpa; prune it")
    records = np.zeros(total, "<i4")
    first_place = 0
    shorter_places = np.zeros(0, np.int64)
    for level, ngrams in enumerate(table):
        places = first_place + np.cumsum(sizes[level]) - sizes[level]
        first_place += int(sizes[level].sum())
        has_record = sizes[level] > 0
        records[places[has_record]] = _bits(ngrams.costs[has_record])
        records[places[has_record] + _BACKOFF] = _bits(ngrams.backoff_costs[has_record])
        records[places[has_record] + _SUCCESSOR_COUNT] = successor_counts[level][has_record]
        if level:
            # The lowest bit tells an offset from a log-probability.
            history_places = shorter_places[ngrams.histories]
            links = np.where(has_record, 2 * (places - history_places) + 1, _bits(ngrams.costs) & ~1)
            slots = (
                history_places + HEAD + 2 * (np.arange(len(ngrams)) - ngrams.first_ngrams[ngrams.histories])
            )
            records[slots] = ngrams.words
            records[slots + 1] = links
        shorter_places = places
    renumber_successors(records, labels)
    return records, np.cumsum(sizes[0]) - sizes[0]
