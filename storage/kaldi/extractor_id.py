"""final.ie.id, by which Kaldi ties i-vectors and models to the extractor that they go with."""

import hashlib

from storage.io.folder import Folder

EXTRACTOR_ID_FILE = "final.ie.id"


def read_extractor_id(folder: Folder) -> str | None:
    if not folder.exists(EXTRACTOR_ID_FILE):
        return None
    return folder.read_text(EXTRACTOR_ID_FILE).strip() or None


def identify_extractor(folder: Folder) -> str:
    """Of a folder that holds final.ie. Kaldi's id is that file's MD5."""
    return (
        read_extractor_id(folder) or hashlib.md5(folder.read("final.ie"), usedforsecurity=False).hexdigest()
    )
