"""From a name that a user gives to the kind of folder that it means."""

from pathlib import Path

from storage.errors import require
from storage.io.folder import Folder
from storage.io.local_folder import LocalFolder
from storage.io.streams import is_s3


def open_folder(url: str | Path | Folder) -> Folder:
    """The folder at a local path or an s3:// URL. It need not exist yet."""
    text = str(url)
    require(text, "a name is empty: is a shell variable unset?")
    if is_s3(text):
        from storage.io.s3_folder import S3Folder

        return S3Folder(text)
    require("://" not in text, f"{text}: expected a local path or s3://BUCKET/PATH")
    return LocalFolder(text)
