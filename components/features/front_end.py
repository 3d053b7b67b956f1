"""All that lies between samples and a network's inputs, but for CMVN."""

import hashlib
import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from components.features.extractor_folder import Extractor, read_extractor
from components.features.mel import MelFeatures
from components.features.mel_options import read_mel_options
from components.features.resampling import FILE_BAND, LIVE_BAND, resample
from storage.audio.decoding import Audio
from storage.errors import error_context, require
from storage.io.folder import Folder


@dataclass(frozen=True)
class FrontEnd:
    """How a model's features are computed from audio, and its i-vector extractor if it has one."""

    mel: MelFeatures
    extractor: Extractor | None
    band: float  # the share of the band that resampling keeps

    @classmethod
    def read(cls, conf: str, extractor_folder: Folder | None, is_live: bool = False) -> "FrontEnd":
        """Read an mfcc.conf or an fbank.conf, and any i-vector extractor.

        If `is_live`, it resamples and makes i-vectors as Vosk does, and not as Kaldi's recipes do.
        """
        options = read_mel_options(conf)
        extractor = read_extractor(extractor_folder, is_live) if extractor_folder else None
        if extractor:
            require(
                extractor.feature_dim == options.dim,
                f"{conf} gives features of dimension {options.dim},"
                f" and {extractor_folder} takes {extractor.feature_dim}",
            )
        with error_context(conf):
            return cls(MelFeatures(options), extractor, LIVE_BAND if is_live else FILE_BAND)

    @cached_property
    def digest(self) -> str:
        """A hash of all the settings and numbers that the features depend on."""
        parts = self.mel.options, self.extractor and self.extractor.digest, self.band
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def features(self, audio: Audio, key: str) -> np.ndarray:
        """Resample an utterance and return its MFCCs or filterbanks.

        The dither follows from the key, so that a job gives the same bytes each time.
        """
        samples = resample(audio.samples, audio.rate, self.mel.options.rate, self.band)
        features = self.mel.compute(samples, zlib.crc32(key.encode(errors="replace")))
        require(len(features), f"its {audio.seconds:.3f} s are too short for one frame")
        return features
