"""The lengths of a few utterances, without reading the rest."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path

from storage.errors import error_context
from storage.ingest.entries import load
from storage.kaldi.specifiers import existing_folder, parse_place
from storage.kaldi.tables import PlaceReader, read_lines
from storage.store.reader import Store, is_store


class _Lengths(Mapping[str, int]):
    """Frames by key, from a store or from the path of a feats.scp. Each is read on demand."""

    def __init__(self, features: Store | str, allow_commands: bool) -> None:
        self._features = features
        self._allow_commands = allow_commands
        self._keys: Mapping = (
            features if isinstance(features, Store) else {key: rest for _, key, rest in read_lines(features)}
        )

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, key: str) -> int:
        if isinstance(self._features, Store):
            return int(self._features.rows[self._features.index(key)])
        base = str(Path.cwd())
        with closing(PlaceReader(base)) as places, error_context(f"{self._features}: key {key}"):
            return len(load(parse_place(self._keys[key], base, self._allow_commands), places))


def lengths_by_key(features: str, allow_commands: bool) -> Mapping[str, int] | None:
    """Return each utterance's frames by key, or None if the features are not a store or a data folder."""
    if is_store(features):
        return _Lengths(Store(features), allow_commands)
    folder = existing_folder(features)
    if folder and folder.exists("feats.scp"):
        return _Lengths(folder.url_of("feats.scp"), allow_commands)
    return None
