"""Joining a Ray cluster, or starting a private one that stays on this machine."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from runner.termination import sigterm_deferred, stop_on_sigterm
from storage.errors import InputError

# Ray reads these when it is imported.
_EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this binds every listener to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
}


_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")
_LONGEST_FOLDER = 36  # bytes; Ray adds up to 68


def cluster_address(explicit: str | None = None) -> str | None:
    """The cluster to join, if any. `ray job submit` sets RAY_ADDRESS for the job's command."""
    return explicit or os.environ.get("RAY_ADDRESS") or None


@contextmanager
def connect(address: str | None, *, cpus: int = 1, gpus: int = 0) -> Iterator[None]:
    """Join the cluster at `address`, or with None run an embedded Ray that declares `cpus` and `gpus`."""
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    # Ray's handler would print a stack at SIGTERM, and abort three seconds later.
    os.environ.setdefault("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "1")
    if address is None:
        os.environ.update(_EMBEDDED_ENVIRONMENT)
    import ray
    from ray._private import utils

    if ray.is_initialized():  # the caller's program owns the connection
        yield
        return
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    with stop_on_sigterm(), _without_count_warning():
        try:
            with mock.patch.object(utils, "set_sigterm_handler"):  # or Ray's would replace ours
                if address is None:
                    _start_embedded(cpus, gpus, quiet)
                else:
                    _join(address, quiet)
            yield
        finally:
            ray.shutdown()


def _without_count_warning() -> AbstractContextManager:
    """Ray takes more workers than four times a node's cores for a mistake, and says so on stdout."""
    from ray._private import worker

    show = worker.print_to_stdstream

    def show_others(data: dict[str, Any], *arguments: Any, **options: Any) -> None:
        if not any("worker processes have been started" in line for line in data.get("lines", ())):
            show(data, *arguments, **options)

    return mock.patch.object(worker, "print_to_stdstream", show_others)


def _join(address: str, options: dict[str, Any]) -> None:
    import ray

    try:
        ray.init(address=address, **options)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error


def _socket_home() -> str:
    """Ray's folder holds Unix sockets, whose paths are limited to about a hundred bytes."""
    for parent in filter(None, (os.environ.get("RAY_TMPDIR"), os.environ.get("TMPDIR"), *_SHORT_FOLDERS)):
        folder = Path(parent, "ray").absolute()
        if len(os.fsencode(folder)) <= _LONGEST_FOLDER and os.access(
            folder if folder.exists() else parent, os.W_OK
        ):
            return str(folder)
    raise InputError(
        f"Ray needs a writable folder with a path under {_LONGEST_FOLDER - 3} bytes: set RAY_TMPDIR"
    )


def _start_embedded(cpus: int, gpus: int, options: dict[str, Any]) -> None:
    import ray
    from ray._private import utils
    from ray._private.node import Node

    if "RAY_AUTH_TOKEN_PATH" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray writes one to the home folder
    # Even with the dashboard off, the API server asks three cloud metadata addresses where it is.
    # Ray has no switch for that, and actors and tasks do not need the server.
    # The node agent is made to run as in a minimal install: in full, it starts slowly and serves HTTP.
    with (
        sigterm_deferred(),  # Ray leaves its agents behind if it is stopped as it starts
        mock.patch.object(Node, "start_api_server", lambda *args, **kwargs: None),
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError, create=True),
    ):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=False,
            _temp_dir=_socket_home(),
            **options,
        )
