"""Which code is running."""

import hashlib
import importlib.metadata
from pathlib import Path


def code_version() -> str:
    """The release, and a digest of the source, which tells apart working copies shipped with a job."""
    try:
        release = importlib.metadata.version("descant")
    except importlib.metadata.PackageNotFoundError:
        release = "uninstalled"
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in ("components", "experiments", "runner", "storage"):
        for path in sorted([*(root / package).rglob("*.py"), *(root / package).rglob("*.cu")]):
            digest.update(path.read_bytes())
    return f"{release}+{digest.hexdigest()[:12]}"
