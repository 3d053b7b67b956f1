"""Online CMVN: each frame is normalised by the frames just before it, as a live decoder must."""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from storage.errors import require
from storage.kaldi.cmvn import VARIANCE_FLOOR, statistics_of
from storage.kaldi.options import Fields, boolean, parse_options

_FIELDS: Fields = {
    "norm-means": ("means", boolean),
    "norm-vars": ("variances", boolean),
    "cmn-window": ("window", int),
    "speaker-frames": ("speaker_frames", int),
    "global-frames": ("global_frames", int),
    "skip-dims": ("skipped", lambda text: tuple(int(dim) for dim in text.split(":") if text)),
}
_MAX_FRAMES = 1 << 31


@dataclass(frozen=True)
class OnlineCmvnOptions:
    """The options of Kaldi's apply-cmvn-online.

    A window that is not yet full is topped up from the speaker's earlier utterances, and then from the global
    statistics.
    """

    means: bool = True
    variances: bool = False
    window: int = 600
    speaker_frames: int = 600
    global_frames: int = 200
    skipped: tuple[int, ...] = ()  # columns

    def __post_init__(self) -> None:
        require(self.means or not self.variances, "--norm-vars=true needs --norm-means=true")
        require(0 < self.window < _MAX_FRAMES, f"--cmn-window cannot be {self.window}")
        for name, frames in ("speaker", self.speaker_frames), ("global", self.global_frames):
            require(0 <= frames < _MAX_FRAMES, f"--{name}-frames cannot be {frames}")

    @classmethod
    def parse(cls, text: str) -> "OnlineCmvnOptions":
        """Parse the options as apply-cmvn-online takes them."""
        return cls(**parse_options(text, _FIELDS))

    def __str__(self) -> str:
        words = []
        for option, (field, _) in _FIELDS.items():
            value = getattr(self, field)
            if isinstance(value, bool):
                words.append(f"--{option}={str(value).lower()}")
            elif value != getattr(OnlineCmvnOptions, field):
                words.append(f"--{option}={':'.join(map(str, np.atleast_1d(value)))}")
        return " ".join(words)


@dataclass(frozen=True)
class OnlineCmvn:
    """Online CMVN with its options and its global statistics."""

    global_statistics: np.ndarray
    options: OnlineCmvnOptions

    def __post_init__(self) -> None:
        dim = self.global_statistics.shape[1] - 1
        require(
            all(0 <= column < dim for column in self.options.skipped), f"--skip-dims must lie below {dim}"
        )
        require(
            not (self.options.variances and np.isnan(self.global_statistics).any()),
            "the global CMVN statistics have no variances, so --norm-vars cannot be applied",
        )

    @property
    def digest(self) -> str:
        return hashlib.sha256(str(self.options).encode() + self.global_statistics.tobytes()).hexdigest()

    def apply(self, features: np.ndarray, earlier: np.ndarray | None = None) -> np.ndarray:
        """Return an utterance normalised. `earlier` has the statistics of its speaker so far."""
        options = self.options
        dim = self.global_statistics.shape[1] - 1
        if not len(features):
            return features
        require(
            features.shape[1] == dim,
            f"has dimension {features.shape[1]}, but the global CMVN statistics have {dim}",
        )
        if not options.means:
            return features
        mean = self._running_mean(features, 0, earlier)
        result = features - mean
        if options.variances:
            squares = self._running_mean(np.square(features, dtype=np.float64), 1, earlier)
            result /= np.sqrt(np.maximum(squares - mean**2, VARIANCE_FLOOR))
        result[:, options.skipped] = features[:, options.skipped]
        return result.astype(np.float32)

    def _running_mean(self, values: np.ndarray, row: int, earlier: np.ndarray | None) -> np.ndarray:
        """Return the mean of `values` over each frame's window, topped up where that is not full.

        `row` is the row of the CMVN statistics that sums such values: 0 for features, and 1 for their
        squares.
        """
        window = self.options.window
        sums = np.cumsum(values, axis=0, dtype=np.float64)
        sums[window:] = sums[window:] - sums[: max(0, len(sums) - window)]
        counts = np.minimum(np.arange(1.0, len(values) + 1), window)
        priors = [(self.global_statistics, float(self.options.global_frames))]
        if earlier is not None:
            priors.insert(0, (earlier, min(self.options.speaker_frames, earlier[0, -1])))
        for statistics, max_frames in priors:
            added = np.minimum(window - counts[:window], max_frames)
            sums[:window] += np.outer(added, statistics[row, :-1] / statistics[0, -1])
            counts[:window] += added
        return np.divide(sums, counts[:, None], out=sums)


class SpeakerCmvn:
    """Applies online CMVN to utterances in turn, and keeps each speaker's statistics."""

    def __init__(self, cmvn: OnlineCmvn) -> None:
        self._cmvn = cmvn
        self._statistics: dict[Hashable, np.ndarray] = {}

    def normalise(self, features: np.ndarray, speaker: Hashable | None) -> np.ndarray:
        """Return an utterance normalised, and add it to its speaker's statistics if it has a speaker."""
        result = self._cmvn.apply(features, self._statistics.get(speaker))
        if speaker is not None and len(features):
            self._statistics[speaker] = self._statistics.get(speaker, 0) + statistics_of(features)
        return result
