"""MLflow's SQLite file, made so that a kill cannot leave half of one."""

import fcntl
import tempfile
from pathlib import Path

from mlflow import MlflowClient

from storage.io.streams import publish

_SCHEME = "sqlite:///"


def database_path(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SCHEME).partition("?")[0]) if uri.startswith(_SCHEME) else None


def ensure_database(path: Path) -> None:
    """MLflow builds its schema in many commits, and can never open a file left between two of them."""
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, path.with_name(f".{path.name}.lock").open("a") as lock:
        fresh = Path(scratch, path.name)
        MlflowClient(f"{_SCHEME}{fresh}").search_experiments()
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():  # another job, or `mlflow ui`, may have made it meanwhile
            with publish(path) as stream:
                stream.write(fresh.read_bytes())
