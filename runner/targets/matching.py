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
    """When targets are of the right length for their features, and what to say if they are not."""

    fits: Callable[[int, int, int], bool]  # takes the features' rows, the targets' frames and the stride
    advise: Callable[[int, int], str] = advise_stride  # takes the factor between the lengths, and the stride
    max_mismatches: float = inf  # so many stop the job at once, if they outnumber the rest
    noun: str = "targets"


class Matcher:
    """Pairs targets with features by key. Use one of the `with_` methods to its end, and then `conclude`."""

    def __init__(self, table: TargetTable, rule: LengthRule) -> None:
        self._table = table
        self._rule = rule
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._mismatch_factor = 0

    def with_store(
        self, store: "Store", targets: Iterable[tuple[str, Targets]]
    ) -> Iterator[tuple[str, int, Targets]]:
        """Yield, in the targets' order, each key, its utterance's number in the store, and its targets."""
        is_seen = np.zeros(len(store), bool)
        without_features = set()
        for key, utterance_targets in targets:
            if key not in store:
                self._check_new(key, key in without_features)
                without_features.add(key)
                self._count("no features", key)
                continue
            utterance = store.index(key)
            self._check_new(key, is_seen[utterance])
            is_seen[utterance] = True
            if self.fits(key, int(store.rows[utterance]), utterance_targets.frames):
                yield key, utterance, utterance_targets
        unseen = np.flatnonzero(~is_seen)
        if len(unseen):
            self._count("no targets", store.key(unseen[0]), len(unseen))

    def by_key(self, targets: Iterable[tuple[str, Targets]]) -> dict[str, Targets]:
        """Collect the targets for `with_stream`."""
        collected: dict[str, Targets] = {}
        for key, utterance_targets in targets:
            self._check_new(key, key in collected)
            collected[key] = utterance_targets
        return collected

    def _check_new(self, key: str, is_seen: bool) -> None:
        require(not is_seen, f"{self._table.name}: key {key} appears twice")

    def with_stream(
        self, utterances: Iterable["UtteranceFeatures"], targets: Mapping[str, HasFrames]
    ) -> Iterator["UtteranceFeatures"]:
        """Yield, in the features' order, the utterances that have targets of their length."""
        unseen = dict.fromkeys(targets)
        for utterance in utterances:
            key = utterance.key
            unseen.pop(key, None)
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
        """Tell whether an utterance's lengths match, and count it."""
        if self._rule.fits(rows, frames, self._table.stride):
            self._count("paired", key)
            return True
        if not self._counts["mismatch"]:
            self._mismatch_factor = round(rows / max(frames, 1))
        self._count("mismatch", f"key {key} has {rows} frames of features and {frames} of {self._rule.noun}")
        if self._counts["mismatch"] >= self._rule.max_mismatches:
            self.check_lengths()
        return False

    @property
    def paired(self) -> int:
        return self._counts["paired"]

    def check_lengths(self) -> None:
        """Stop if most of the lengths so far do not match."""
        if self._counts["mismatch"] > self._counts["paired"]:
            factor = self._mismatch_factor
            stride = self._table.stride
            advice = self._rule.advise(factor, stride) if factor not in (0, stride) else ""
            complaint = (
                f"{self._table.name}: the lengths do not match the features at a subsampling factor of"
                f" {stride}; {self._examples['mismatch']}"
            )
            raise InputError(f"{complaint}: {advice}" if advice else complaint)

    def conclude(self) -> list[str]:
        """Return notes on what was skipped, or stop if that is most of the data."""
        self.check_lengths()
        name = self._table.name
        counts = self._counts
        examples = self._examples
        if not counts["paired"]:
            example = (
                f"its first key is {examples['no features']}" if counts["no features"] else "it is empty"
            )
            raise InputError(f"{name}: none of its keys is among the features' keys: {example}")
        utterances = counts["paired"] + counts["mismatch"] + counts["no targets"]
        noun = self._rule.noun
        templates = {
            "mismatch": "skipped {} utterances whose lengths do not match: {}",
            "no targets": f"skipped {{}} of {utterances} utterances that have no {noun}, such as {{}}",
            "no features": f"ignored the {noun} of {{}} utterances that have no features, such as {{}}",
        }
        return [
            f"{name}: {template.format(counts[outcome], examples[outcome])}"
            for outcome, template in templates.items()
            if counts[outcome]
        ]
