"""A store's manifest, and the arrays of its index. docs/reference/store-format.md specifies them."""

import hashlib
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from storage.errors import DamageError, InputError
from storage.io.folder import Folder
from storage.store import arrays
from storage.store.shards import SIZE

FORMAT_VERSION = 1
FEATURES = "features"
IVECTORS = "ivectors"
UNFINISHED = "unfinished"
EXTRACTOR_ID = "extractor_id"  # among the attributes of the index


@dataclass(frozen=True)
class Manifest:
    """A store's totals and the name of its index, as the root group's attribute `descant` holds them."""

    format: int
    generation: int  # counts commits, and names the index
    shards: int  # the next shard's number
    utterances: int
    frames: int
    dim: int
    stored_bytes: int
    speakers: int  # 0 without utt2spk
    has_cmvn: bool
    ivector_dim: int
    ivector_period: int  # 0 without i-vectors
    digest: str

    @property
    def index(self) -> str:
        """The name of the index's folder."""
        return f"index-{self.generation}"

    @property
    def array_names(self) -> list[str]:
        return array_names(self.speakers > 0, self.has_cmvn, self.ivector_period > 0)


def array_names(speakers: bool, cmvn: bool, ivectors: bool) -> list[str]:
    """The arrays in the index of a store that has these parts."""
    names = ["keys", "key_hashes", "rows", "locations"]
    if speakers:
        names += ["speakers", "speaker_names"]
    if cmvn:
        names.append("cmvn")
    if ivectors:
        names += ["ivector_rows", "ivector_locations"]
    return names


def read_manifest(folder: Folder) -> Manifest | None:
    """The manifest of the store in `folder`, or None if it holds no finished store."""
    attributes = arrays.read_attributes(folder) or {}
    stored = attributes.get("descant")
    if not isinstance(stored, dict):
        return None
    if stored.get("format") != FORMAT_VERSION:
        raise InputError(
            f"{folder} is a store of format {stored.get('format')}, and this Descant reads format "
            f"{FORMAT_VERSION}: upgrade Descant"
        )
    if any(type(stored.get(field.name)) is not field.type for field in fields(Manifest)):
        raise DamageError(f"{folder.url_of(arrays.METADATA)} is damaged")
    return Manifest(**{field.name: stored[field.name] for field in fields(Manifest)})


def content_digest(index: Mapping[str, np.ndarray], ivector_period: int) -> str:
    """The SHA-256 of what a store holds. It leaves out where each record lies."""
    digest = hashlib.sha256(b"%d" % ivector_period)
    for name in sorted(index):
        content = index[name][:, SIZE:] if name.endswith("locations") else index[name]
        digest.update(f" {name} {content.size} ".encode())
        digest.update(np.ascontiguousarray(content).data)
    return digest.hexdigest()


class Keys:
    """The keys as a few flat arrays: a dict would cost each worker hundreds of bytes an utterance."""

    def __init__(self, text: np.ndarray, hashes: np.ndarray) -> None:
        self._text = text.data
        ends = np.flatnonzero(text == ord("\n")) + 1
        self._starts = np.concatenate([[0], ends]).astype(np.min_scalar_type(len(text))).data
        # A hash in the top half and a number in the bottom half, so that one sort orders both.
        self._table = hashes.astype(np.uint64) << np.uint64(32) | np.arange(len(hashes), dtype=np.uint64)
        self._table.sort()

    def __getitem__(self, i: int) -> str:
        return str(self._text[self._starts[i] : self._starts[i + 1] - 1], "utf-8")

    def find(self, key: str) -> int | None:
        """The key's utterance number, or None if it is absent."""
        key_hash = zlib.crc32(key.encode(errors="replace"))
        position = int(self._table.searchsorted(np.uint64(key_hash << 32)))
        while position < len(self._table):
            entry = self._table.item(position)
            if entry >> 32 != key_hash:
                break
            number = entry & 0xFFFFFFFF
            if self[number] == key:
                return number
            position += 1
        return None

    def repeats(self) -> list[tuple[int, int]]:
        """For each repeat of a key, in order: its utterance number, and that of the key's first use."""
        hashes = self._table >> np.uint64(32)
        shared = np.flatnonzero(hashes[1:] == hashes[:-1])
        suspects = np.unique(self._table[np.concatenate([shared, shared + 1])] & np.uint64(0xFFFFFFFF))
        first: dict[str, int] = {}
        pairs = [(i, first.setdefault(self[i], i)) for i in suspects.tolist()]
        return [(i, earlier) for i, earlier in pairs if i != earlier]


def key_hashes(keys: list[str]) -> np.ndarray:
    return np.array([zlib.crc32(key.encode()) for key in keys], np.uint32)
