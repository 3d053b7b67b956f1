"""Creating MLflow's SQLite file so that a kill cannot leave half of one."""

import tempfile
import uuid
from contextlib import chdir
from functools import cache
from pathlib import Path

from mlflow import MlflowClient
from sqlalchemy.engine import make_url

from storage.io.local_folder import take_lock
from storage.io.streams import publish

_SCHEME = "sqlite:///"


def database_path(uri: str) -> Path | None:
    """Return the file that a SQLite URI names, or None for any other kind of URI."""
    return Path(make_url(uri).database or "") if uri.startswith(_SCHEME) else None


@cache
def empty_database() -> bytes:
    """Return the content of a new database, which MLflow builds in a scratch folder."""
    name = f"{uuid.uuid4().hex}-mlflow.db"  # MLflow keeps a connection for each URI
    # The URI is relative, since the scratch folder's path may not suit one.
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        MlflowClient(f"{_SCHEME}{name}").search_experiments()
        return Path(name).read_bytes()


def ensure_database(path: Path) -> None:
    """Create the database in one step, unless it exists.

    MLflow builds its schema in many commits, and can never open a file left between two of them.
    """
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    content = empty_database()
    with path.with_name(f".{path.name}.lock").open("a") as lock:
        take_lock(lock.fileno(), path, wait=True)
        if not path.exists():  # another job, or `mlflow ui`, may have made it meanwhile
            with publish(path) as stream:
                stream.write(content)
