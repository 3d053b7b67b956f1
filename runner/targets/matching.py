"""Pairing targets with features, for every objective. What is skipped is counted; too much is an error."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from storage.errors import InputError, require

if TYPE_CHECKING:
    from storage.ingest.utterances import UtteranceFeatures
    from storage.store.reader import Store


class HasFrames(Protocol):
    @property
    def frames(self) -> int: ...


Targets = TypeVar("Targets", bound=HasFrames)


@dataclass(frozen=True)
class TargetTable:
    """Targets as the user names them, and the output that they must suit."""

    name: str
    output_dim: int
    stride: int = 1  # input frames for each output frame
    allow_commands: bool = False


def advise_stride(factor: int, stride: int) -> str:
    return f"pass --frame-subsampling-factor {factor}"


@dataclass(frozen=True)
class LengthRule:
    fits: Callable[[int, int, int], bool]  # of the features' rows, the targets' frames and the stride
    advise: Callable[[int, int], str] = (
        advise_stride  # when the lengths have a factor, and it is not the stride
    )
    patience: float = inf  # so many misfits stop the job at once, if they outnumber the rest
    noun: str = "targets"


class Matcher:
    """Use one of the `with_` methods to its end, and then `conclude`."""

    def __init__(self, table: TargetTable, rule: LengthRule) -> None:
        self._table, self._rule = table, rule
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._misfit_factor = 0

    def with_store(
        self, store: "Store", targets: Iterable[tuple[str, Targets]]
    ) -> Iterator[tuple[str, int, Targets]]:
        """In the targets' order: each key, its utterance's number in the store, and its targets."""
        seen, strays = np.zeros(len(store), bool), set()
        for key, own in targets:
            if key not in store:
                self._check_new(key, key in strays)
                strays.add(key)
                self._count("no features", key)
                continue
            self._check_new(key, seen[utterance := store.index(key)])
            seen[utterance] = True
            if self.fits(key, int(store.rows[utterance]), own.frames):
                yield key, utterance, own
        if len(unseen := np.flatnonzero(~seen)):
            self._count("no targets", store.key(unseen[0]), len(unseen))

    def by_key(self, targets: Iterable[tuple[str, Targets]]) -> dict[str, Targets]:
        found: dict[str, Targets] = {}
        for key, own in targets:
            self._check_new(key, key in found)
            found[key] = own
        return found

    def _check_new(self, key: str, is_seen: bool) -> None:
        require(not is_seen, f"{self._table.name}: key {key} appears twice")

    def with_stream(
        self, utterances: Iterable["UtteranceFeatures"], targets: Mapping[str, HasFrames]
    ) -> Iterator["UtteranceFeatures"]:
        """In the features' order: the utterances that have targets of their length."""
        unseen = dict.fromkeys(targets)
        for utterance in utterances:
            unseen.pop(key := utterance.key, None)
            if key not in targets:
                self._count("no targets", key)
            elif self.fits(key, len(utterance.features), targets[key].frames):
                yield utterance
        if unseen:
            self._count("no features", next(iter(unseen)), len(unseen))

    def _count(self, outcome: str, example: str, count: int = 1) -> None:
        self._counts[outcome] += count
        self._examples.setdefault(outcome, example)

    def fits(self, key: str, rows: int, frames: int) -> bool:
        if self._rule.fits(rows, frames, self._table.stride):
            self._count("paired", key)
            return True
        if not self._counts["misfit"]:
            self._misfit_factor = round(rows / max(frames, 1))
        self._count("misfit", f"key {key} has {rows} frames of features and {frames} of {self._rule.noun}")
        if self._counts["misfit"] >= self._rule.patience:
            self.check_lengths()
        return False

    @property
    def paired(self) -> int:
        return self._counts["paired"]

    def check_lengths(self) -> None:
        if self._counts["misfit"] > self._counts["paired"]:
            factor, stride = self._misfit_factor, self._table.stride
            advice = self._rule.advise(factor, stride) if factor not in (0, stride) else ""
            raise InputError(
                f"{self._table.name}: the lengths do not match the features at a subsampling factor of"
                f" {stride}; {self._examples['misfit']}{advice and ': '}{advice}"
            )

    def conclude(self) -> list[str]:
        """Notes on what was skipped, or an error if that is most of the data."""
        self.check_lengths()
        name, counts, examples = self._table.name, self._counts, self._examples
        if not counts["paired"]:
            found = f"its first key is {examples['no features']}" if counts["no features"] else "it is empty"
            raise InputError(f"{name}: none of its keys is among the features' keys: {found}")
        utterances = counts["paired"] + counts["misfit"] + counts["no targets"]
        noun = self._rule.noun
        wordings = {
            "misfit": "skipped {} utterances whose lengths do not match: {}",
            "no targets": f"skipped {{}} of {utterances} utterances that have no {noun}, such as {{}}",
            "no features": f"ignored the {noun} of {{}} utterances that have no features, such as {{}}",
        }
        return [
            f"{name}: {wording.format(counts[outcome], examples[outcome])}"
            for outcome, wording in wordings.items()
            if counts[outcome]
        ]
