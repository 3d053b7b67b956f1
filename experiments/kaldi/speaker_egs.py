"""Settings for x-vector training, from the lists that get_egs.sh leaves. The egs themselves may be gone."""

import re

from storage.errors import require
from storage.io.folder import Folder

_LENGTHS_FILE = "temp/archive_chunk_lengths"


def _read_integers(folder: Folder, name: str) -> list[int]:
    words = folder.read_text(name).split()
    is_valid = all(re.fullmatch(r"[0-9]{1,15}", word) for word in words) and any(map(int, words))
    require(is_valid, f"{folder.url_of(name)}: expected whole numbers, and not only zeros")
    return [int(word) for word in words]


def speaker_egs_settings(egs: Folder, kaldi_epochs: float) -> dict[str, str]:
    """Return the settings that train on as many frames as Kaldi would, in chunks of the same lengths.

    Kaldi's epoch is a pass over the egs, which hold the corpus many times. Descant's is one over the corpus.
    """
    chunk_lengths = _read_integers(egs, _LENGTHS_FILE)[1::2]  # one for each archive
    require(any(chunk_lengths), f"{egs.url_of(_LENGTHS_FILE)}: expected lines of an archive and its length")
    archives = len(chunk_lengths)
    chunks = sum(_read_integers(egs, "pdf2num"))
    egs_frames = chunks * sum(chunk_lengths) / archives
    corpus_frames = sum(_read_integers(egs, "info/num_frames"))
    return {
        "chunk-width": f"{min(chunk_lengths)},{max(chunk_lengths)}",
        "epochs": f"{kaldi_epochs * egs_frames / corpus_frames:.4g}",
        "recipe-frames": str(round(egs_frames / archives)),
    }
