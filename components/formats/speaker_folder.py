"""What Vosk's speaker model does to an embedding: it subtracts mean.vec, and multiplies by transform.mat."""

import io
from dataclasses import dataclass
from typing import Self

import numpy as np

from components.layers.base.fields import MATRIX, VECTOR
from storage.errors import error_context, require
from storage.io.folder import Folder
from storage.io.streams import open_input
from storage.kaldi.wire import Reader, Writer

_FILES = {"mean.vec": VECTOR, "transform.mat": MATRIX}


@dataclass(frozen=True)
class Whitening:
    """The mean that is subtracted from an embedding, and the matrix that then multiplies it."""

    mean: np.ndarray
    transform: np.ndarray

    @classmethod
    def centring(cls, vectors: np.ndarray) -> Self:
        """Return the whitening that only subtracts the mean of these vectors."""
        return cls(vectors.mean(axis=0, dtype=float), np.eye(vectors.shape[1]))

    @classmethod
    def read(cls, folder: Folder, dim: int) -> Self | None:
        """Read the whitening of embeddings of dimension `dim`, or return None if a file is missing."""
        if not all(map(folder.exists, _FILES)):
            return None
        arrays = []
        for name, codec in _FILES.items():
            path = folder.url_of(name)
            with open_input(path) as stream, error_context(path):
                arrays.append(codec.read(Reader.open(stream)))
                require(arrays[-1].shape[-1] == dim, f"it does not fit embeddings of dimension {dim}")
        return cls(*arrays)

    def apply(self, vector: np.ndarray) -> np.ndarray:
        """Return the whitened embedding."""
        return self.transform @ (vector - self.mean)

    def files(self) -> dict[str, bytes]:
        """Return the contents of mean.vec and transform.mat, in Kaldi's binary form, by file name."""
        streams = {name: io.BytesIO() for name in _FILES}
        for (name, codec), array in zip(_FILES.items(), (self.mean, self.transform), strict=True):
            codec.write(Writer.open(streams[name], True), array)
        return {name: stream.getvalue() for name, stream in streams.items()}
