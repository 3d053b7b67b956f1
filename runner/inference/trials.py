"""Speaker verification: trials, their cosine scores, and the equal error rate."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from storage.errors import InputError, require
from storage.kaldi.tables import read_lines

_ANSWERS = {"target": True, "nontarget": False}
_TRIALS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Trials:
    """A list of pairs of names, each marked as the same speaker or not."""

    path: str
    first_lines: dict[str, int]  # the line where each name first appears. Their order numbers the names
    pairs: np.ndarray  # (trials, 2), of those numbers
    is_target: np.ndarray

    @classmethod
    def read(cls, path: str) -> Self:
        """Read a file whose lines are two names, and then target or nontarget."""
        numbers: dict[str, int] = {}
        first_lines: dict[str, int] = {}
        pairs = []
        answers = []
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
        """Return each trial's cosine score. `vectors` and `speakers` go by utterance.

        A name that is no utterance may be a speaker, and then stands for the mean of its utterances.
        """
        by_speaker = defaultdict(list)
        table = []
        for key, vector in vectors.items():
            by_speaker[speakers.get(key)].append(vector)
        for name, line in self.first_lines.items():
            if name not in vectors and name not in by_speaker:
                raise InputError(
                    f"{self.path} line {line}: the data has no voiced utterance or speaker {name[:200]}"
                )
            table.append(vectors[name] if name in vectors else np.mean(by_speaker[name], axis=0))
        units = np.array(table) / np.linalg.norm(table, axis=1, keepdims=True).clip(1e-30)
        blocks = np.split(self.pairs, range(_TRIALS_AT_ONCE, len(self.pairs), _TRIALS_AT_ONCE))
        cosines = [np.einsum("nd,nd->n", units[pairs[:, 0]], units[pairs[:, 1]]) for pairs in blocks]
        return np.concatenate(cosines)

    def equal_error_rate(self, scores: np.ndarray) -> float:
        """Return the EER in percent: the least, over all thresholds, of the worse of the two error rates."""
        targets = np.sort(scores[self.is_target])
        nontargets = np.sort(scores[~self.is_target])
        misses = np.searchsorted(targets, targets) / len(targets)
        false_alarms = 1 - np.searchsorted(nontargets, targets) / len(nontargets)
        return 100 * float(np.maximum(misses, false_alarms).min())
