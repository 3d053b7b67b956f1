"""Which code is running."""

import hashlib
import importlib.metadata
from pathlib import Path

_PACKAGES = ("components", "descant", "experiments", "runner", "storage")
_SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".jinja")


def code_version() -> str:
    """Return the release, and a digest of the source, which tells apart working copies shipped with a job."""
    try:
        release = importlib.metadata.version("descant")
    except importlib.metadata.PackageNotFoundError:
        release = "uninstalled"
    digest = hashlib.sha256()
    for path in source_files(Path(__file__).parents[1]):
        digest.update(path.read_bytes())
    return f"{release}+{digest.hexdigest()[:12]}"


def source_files(root: Path) -> list[Path]:
    files = [path for package in _PACKAGES for path in (root / package).rglob("*")]
    return sorted(path for path in files if path.suffix in _SOURCE_SUFFIXES)
