"""Gathers the index of a store from finished shards, and makes the checks that span shards."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from storage.errors import InputError
from storage.ingest.batches import Receipt
from storage.ingest.entries import Entry
from storage.ingest.sources import Companions
from storage.store import arrays
from storage.store.index import Keys, array_names, key_hashes
from storage.store.reader import Store

_BY_SPEAKER = ("speaker_names", "cmvn")


class Catalogue:
    """The index of a store that is being written, which starts from that of `base` for an append.

    The speakers' `names` and CMVN `statistics` are by speaker number, and may grow between calls to `add`.
    """

    def __init__(
        self,
        base: Store | None,
        companions: Companions,
        skip_bad: bool,
        names: Sequence[str] = (),
        statistics: Sequence[np.ndarray] = (),
    ) -> None:
        self.companions = companions
        self.dim = base.dim if base else 0
        self.ivector_dim = base.manifest.ivector_dim if base else 0
        self.count = len(base) if base else 0
        self.skipped: list[str] = []
        self._skip_bad = skip_bad
        self._names = names
        self._statistics = statistics
        self._parts: dict[str, list[np.ndarray]] = defaultdict(list)
        self._origins: list[tuple[int, str]] = []  # each origin, with its first utterance's number
        self._first_speaker = 0
        self._next_check = 0
        if base:
            existing = Companions.of(base)
            if companions != existing:
                raise InputError(f"{base.url} has {existing}, so it cannot take a source with {companions}")
            self._parts.update({name: [base.array(name)] for name in base.manifest.array_names})
            self._origins.append((0, base.url))
            self._first_speaker = base.manifest.speakers

    def _refuse(self, message: str) -> None:
        """Raise an InputError, or with `skip_bad` record the message."""
        if not self._skip_bad:
            raise InputError(message)
        self.skipped.append(message)

    def _misfit(self, entry: Entry, dim: int, ivector_dim: int) -> str | None:
        """Why the entry's dimensions do not fit the store, or None if they do.

        The first entry that fits sets the store's dimensions. An empty matrix has dimension 0, and fits
        anywhere.
        """
        if dim and dim != (self.dim or dim):
            return f"has dimension {dim}, but the utterances before it have {self.dim}"
        if ivector_dim and ivector_dim != (self.ivector_dim or ivector_dim):
            return f"has i-vectors of dimension {ivector_dim}, but those before it have {self.ivector_dim}"
        if self.companions.cmvn:
            cmvn_dim = self._statistics[entry.speaker].shape[1] - 1
            if dim and dim != cmvn_dim:
                return f"has dimension {dim}, but its speaker's CMVN statistics have {cmvn_dim}"
        self.dim = self.dim or dim
        self.ivector_dim = self.ivector_dim or ivector_dim
        return None

    def add(self, entries: Sequence[Entry], receipt: Receipt) -> None:
        """Add a finished shard's utterances to the index."""
        self.skipped += receipt.skipped
        receipt_rows: list[int] = []
        kept: list[Entry] = []
        for i, position in enumerate(receipt.kept):
            entry = entries[position]
            ivector_dim = receipt.ivectors[i][1] if receipt.ivectors else 0
            if reason := self._misfit(entry, receipt.features[i][1], ivector_dim):
                self._refuse(f"{entry.label}: {reason}")
                continue
            if not self._origins or self._origins[-1][1] != entry.origin:
                self._origins.append((self.count + len(kept), entry.origin))
            receipt_rows.append(i)
            kept.append(entry)
        keys = [entry.key for entry in kept]
        self._parts["keys"].append(arrays.pack_lines(keys))
        self._parts["key_hashes"].append(key_hashes(keys))
        if self.companions.speakers:
            speakers = np.array([entry.speaker for entry in kept], np.int32)
            self._parts["speakers"].append(speakers + self._first_speaker)
        for prefix, rows in (("", receipt.features), ("ivector_", receipt.ivectors)):
            if rows:
                table = np.array(rows, np.int64)[receipt_rows]
                self._parts[f"{prefix}rows"].append(table[:, 0].astype(np.int32))
                self._parts[f"{prefix}locations"].append(table[:, 2:].copy())
        self.count += len(kept)
        if not self._skip_bad and self.count > self._next_check:  # Stop early, at little cost in all.
            self._refuse_repeats()
            self._next_check = 2 * self.count

    def _joined(self, name: str) -> np.ndarray:
        """One array of the index, with all its parts so far."""
        self._parts[name] = [np.concatenate(self._parts[name])]
        return self._parts[name][0]

    def _origin(self, i: int) -> str:
        """The table, file or store that utterance number `i` came from."""
        return self._origins[bisect_right(self._origins, i, key=lambda origin: origin[0]) - 1][1]

    def _refuse_repeats(self) -> list[int]:
        """Refuse each utterance whose key came before, and return their numbers."""
        keys = Keys(self._joined("keys"), self._joined("key_hashes"))
        repeats = keys.repeats()
        for i, first in repeats:
            self._refuse(f"{self._origin(i)}: key {keys[i]}: a duplicate of a key in {self._origin(first)}")
        return [i for i, _ in repeats]

    def finish(self) -> dict[str, np.ndarray]:
        """The arrays of the index. Of a repeated key, the first stays."""
        if not self.dim:
            detail = f"; the first skipped was {self.skipped[0]}" if self.skipped else ""
            raise InputError(f"there are no features to store{detail}")
        repeats = self._refuse_repeats()
        self._parts["speaker_names"].append(arrays.pack_lines(list(self._names)))
        # Statistics of another dimension are left only by speakers whose utterances were all skipped.
        unused = np.ones((2, self.dim + 1))
        fitting = [
            statistics if statistics.shape == unused.shape else unused for statistics in self._statistics
        ]
        self._parts["cmvn"].append(np.array(fitting).reshape(-1, *unused.shape))
        speakers, cmvn, period = self.companions
        index = {name: self._joined(name) for name in array_names(speakers, cmvn, period > 0)}
        if repeats:
            keep = np.ones(self.count, bool)
            keep[repeats] = False
            lengths = np.diff(np.flatnonzero(index["keys"] == ord("\n")), prepend=-1)
            for name in index.keys() - _BY_SPEAKER:
                index[name] = index[name][keep.repeat(lengths) if name == "keys" else keep]
        return index
