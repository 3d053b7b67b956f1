"""What a folder of Kaldi's x-vector egs tells of the training that it was made for. The egs may be gone."""

import re

from storage.errors import require
from storage.io.folder import Folder


def _numbers(folder: Folder, name: str) -> list[int]:
    words = folder.read_text(name).split()
    is_valid = all(re.fullmatch(r"[0-9]{1,15}", word) for word in words) and any(map(int, words))
    require(is_valid, f"{folder.url_of(name)}: expected whole numbers, and not only zeros")
    return list(map(int, words))


def settings(folder: Folder, epochs: float) -> dict[str, str]:
    """Kaldi's epoch is a pass over the egs, which hold the corpus many times."""
    lengths = _numbers(folder, name := "temp/archive_chunk_lengths")[1::2]
    require(any(lengths), f"{folder.url_of(name)}: expected lines of an archive and its length")
    frames = sum(_numbers(folder, "pdf2num")) * sum(lengths) / len(lengths)
    return {
        "chunk-width": f"{min(lengths)},{max(lengths)}",
        "epochs": f"{epochs * frames / sum(_numbers(folder, 'info/num_frames')):.4g}",
        "recipe-frames": str(round(frames / len(lengths))),
    }
