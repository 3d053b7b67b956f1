"""final.ie.id, by which Kaldi ties i-vectors and models to the extractor that they go with."""

import hashlib

from storage.io.folder import Folder

EXTRACTOR_ID_FILE = "final.ie.id"


def read_extractor_id(folder: Folder) -> str | None:
    """The text of the folder's final.ie.id, or None if that is absent or empty."""
    if not folder.exists(EXTRACTOR_ID_FILE):
        return None
    return folder.read_text(EXTRACTOR_ID_FILE).strip() or None


def identify_extractor(folder: Folder) -> str:
    """The id of the extractor in `folder`: its final.ie.id, or else the MD5 of final.ie, as in Kaldi."""
    return (
        read_extractor_id(folder) or hashlib.md5(folder.read("final.ie"), usedforsecurity=False).hexdigest()
    )
