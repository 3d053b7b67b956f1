"""final.ie.id, by which Kaldi ties i-vectors and models to the extractor that they go with."""

from storage.io.folder import Folder

EXTRACTOR_ID_FILE = "final.ie.id"


def read_extractor_id(folder: Folder) -> str | None:
    if not folder.exists(EXTRACTOR_ID_FILE):
        return None
    return folder.read_text(EXTRACTOR_ID_FILE).strip() or None
