"""Features that are read through online CMVN, and the global statistics that it starts from."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from components.features.online_cmvn import OnlineCmvn, SpeakerCmvn
from storage.errors import InputError, require
from storage.ingest.batches import shard_values_for
from storage.ingest.entries import Entry, load
from storage.ingest.sources import FeatureSource
from storage.ingest.utterances import finite, read_utterances
from storage.io.streams import file_stamp
from storage.kaldi.cmvn import statistics_of
from storage.kaldi.specifiers import existing_folder, parse_rspecifier
from storage.kaldi.tables import PlaceReader
from storage.store.reader import Store, is_store


@dataclass(frozen=True)
class _Normaliser:
    """Applies online CMVN inside a compression task.

    With no speakers, an utterance depends on no other, so each task can normalise its own.
    """

    online: OnlineCmvn

    def __str__(self) -> str:
        return self.online.digest

    def __call__(self, entries: Sequence[Entry]) -> Generator[Entry, None, None]:
        yield from _normalised(entries, SpeakerCmvn(self.online), None)


def _normalised(entries: Iterable[Entry], speakers: SpeakerCmvn, base: str | None) -> Iterator[Entry]:
    """Yield the entries with online CMVN applied. One that is refused carries its error instead."""
    with closing(PlaceReader(base)) as places:
        for entry in entries:
            try:
                raw = finite(load(entry.features, places))
                features = speakers.normalise(raw, entry.speaker if entry.speaker >= 0 else None)
            except InputError as error:
                yield entry._replace(features=error)
            else:
                yield entry._replace(features=features, values=features.size)


class OnlineSource(FeatureSource):
    """A source whose features have online CMVN applied as they are read."""

    def __init__(self, source: str, online: OnlineCmvn, **options: Any) -> None:
        super().__init__(source, **options)
        self._online = online

    def leave_to_tasks(self) -> None:
        """Let the compression tasks apply the CMVN, if the source is a store with no speakers."""
        (source,) = self._given
        if is_store(source) and not self.companions.speakers:
            manifest = Store(source).manifest
            self.maker = _Normaliser(self._online)
            self.shard_values = shard_values_for(manifest.frames * manifest.dim)

    @property
    def changes(self) -> dict[str, str]:
        return super().changes | {"cmvn": f"online {self._online.digest}"}

    def entries(self) -> Iterator[Entry]:
        entries = super().entries()
        return entries if self.maker else _normalised(entries, SpeakerCmvn(self._online), self.base)


def global_statistics(name: str, allow_commands: bool) -> np.ndarray:
    """Return the CMVN statistics of a whole source: its speakers' summed, or else its features'."""
    require(
        existing_folder(name) or file_stamp(parse_rspecifier(name).name),
        f"online CMVN needs global statistics, and {name} can be read only once: write it to a file",
    )
    source = FeatureSource(name, allow_commands=allow_commands)
    total = None
    if source.companions.cmvn:
        for entry in source.entries():
            if isinstance(entry.features, InputError) and not entry.permissive:
                raise InputError(f"{entry.label}: {entry.features}")
        parts: Iterator[np.ndarray] = iter(source.cmvn_statistics)
    else:
        parts = (
            statistics_of(utterance.features)
            for utterance in read_utterances(source, None)
            if len(utterance.features)
        )
    for part in parts:
        require(total is None or total.shape == part.shape, f"{name}: the utterances differ in dimension")
        total = part if total is None else total + part
    if total is None:
        raise InputError(f"{name} holds no features")
    return total
