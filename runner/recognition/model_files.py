"""A Vosk model as a list of files, so that one can be tried before any of it is copied."""

import shutil
from collections.abc import Mapping

from components.formats.model_folder import SPEAKER_MODEL
from storage.io.folder import Folder, walk
from storage.io.streams import file_stamp, open_input, stamped_size

ModelFiles = Mapping[str, str | bytes]  # by name in the model's folder: where the file is, or its bytes


def files_in(folder: Folder) -> dict[str, str]:
    """List the path of every file in a folder, by its name there."""
    return {name: folder.url_of(name) for name in walk(folder)}


def inside(subfolder: str, files: ModelFiles) -> dict[str, str | bytes]:
    return {f"{subfolder}/{name}": source for name, source in files.items()}


def size_of(source: str | bytes) -> int:
    return len(source) if isinstance(source, bytes) else stamped_size(file_stamp(source)) or 0


def total_size(files: ModelFiles) -> int:
    return sum(map(size_of, files.values()))


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB"


def is_network(name: str) -> bool:
    return name.rpartition("/")[2] in ("final.mdl", SPEAKER_MODEL)


def gives_word_times(files: ModelFiles) -> bool:
    """Without them, Vosk gives no confidences either."""
    return any(name.endswith("word_boundary.int") for name in files)


def write_model(files: ModelFiles, folder: Folder) -> None:
    """Copy the files into a folder. The network comes last, so that Vosk refuses a half-written one."""
    for name in sorted(files, key=is_network):
        source = files[name]
        if isinstance(source, bytes):
            folder.write(name, source)
            continue
        with open_input(source, unpack=False) as stream, folder.create(name) as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)
