"""Speaker verification: trials, their cosine scores, and the equal error rate."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from storage.errors import InputError, require
from storage.kaldi.tables import read_lines

_ANSWERS = {"target": True, "nontarget": False}
_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Trials:
    path: str
    first_lines: dict[str, int]  # of each name, in the order of their numbers
    pairs: np.ndarray  # of those numbers
    is_target: np.ndarray

    @classmethod
    def read(cls, path: str) -> Self:
        numbers, first_lines, pairs, answers = dict[str, int](), dict[str, int](), [], []
        for line, enrolled, rest in read_lines(path):
            tested, _, answer = rest.replace("\t", " ").rpartition(" ")
            require(
                answer in _ANSWERS and len(tested.encode().split()) == 1,
                f"{path} line {line}: expected two names, and then target or nontarget",
            )
            for name in (enrolled, tested.strip(" ")):
                first_lines.setdefault(name, line)
                pairs.append(numbers.setdefault(name, len(numbers)))
            answers.append(_ANSWERS[answer])
        require(len(set(answers)) == 2, f"{path} needs both target and nontarget trials")
        return cls(path, first_lines, np.reshape(pairs, (-1, 2)), np.array(answers))

    def scores(self, vectors: Mapping[str, np.ndarray], speakers: Mapping[str, str]) -> np.ndarray:
        """A name that is no utterance may be a speaker, and then stands for the mean of its utterances."""
        by_speaker, table = defaultdict(list), []
        for key, vector in vectors.items():
            by_speaker[speakers.get(key)].append(vector)
        for name, line in self.first_lines.items():
            if name not in vectors and name not in by_speaker:
                raise InputError(
                    f"{self.path} line {line}: the data has no voiced utterance or speaker {name[:200]}"
                )
            table.append(vectors[name] if name in vectors else np.mean(by_speaker[name], axis=0))
        units = np.array(table) / np.linalg.norm(table, axis=1, keepdims=True).clip(1e-30)
        blocks = np.split(self.pairs, range(_AT_ONCE, len(self.pairs), _AT_ONCE))
        return np.concatenate([np.einsum("nd,nd->n", units[own[:, 0]], units[own[:, 1]]) for own in blocks])

    def equal_error_rate(self, scores: np.ndarray) -> float:
        """In percent: the least that the worse of the two errors can be, over all thresholds."""
        targets, others = np.sort(scores[self.is_target]), np.sort(scores[~self.is_target])
        misses = np.searchsorted(targets, targets) / len(targets)
        false_alarms = 1 - np.searchsorted(others, targets) / len(others)
        return 100 * float(np.maximum(misses, false_alarms).min())
