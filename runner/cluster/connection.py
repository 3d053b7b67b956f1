"""Joining a Ray cluster, or starting a private one that stays on this machine."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from storage.errors import InputError

# Ray reads these when it is imported.
_EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this binds every listener to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
}


def cluster_address(explicit: str | None = None) -> str | None:
    """The cluster to join, if any. `ray job submit` sets RAY_ADDRESS for the job's command."""
    return explicit or os.environ.get("RAY_ADDRESS") or None


@contextmanager
def connect(address: str | None, *, cpus: int = 1, gpus: int = 0) -> Iterator[None]:
    """Join the cluster at `address`, or with None run an embedded Ray that declares `cpus` and `gpus`."""
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    if address is None:
        os.environ.update(_EMBEDDED_ENVIRONMENT)
    import ray

    if ray.is_initialized():  # the caller's program owns the connection
        yield
        return
    on_terminate = signal.getsignal(signal.SIGTERM)
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address is None:
            _start_embedded(cpus, gpus, quiet)
        else:
            try:
                ray.init(address=address, **quiet)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, _exit if on_terminate == signal.SIG_DFL else on_terminate)
        yield
    finally:
        ray.shutdown()


def _exit(number: int, frame: object) -> None:
    sys.exit(128 + number)


def _start_embedded(cpus: int, gpus: int, options: dict[str, Any]) -> None:
    import ray
    from ray._private import utils
    from ray._private.node import Node

    # Even with the dashboard off, the API server asks three cloud metadata addresses where it is.
    # Ray has no switch for that, and actors and tasks do not need the server.
    # The node agent is made to run as in a minimal install: in full, it starts slowly and serves HTTP.
    with (
        mock.patch.object(Node, "start_api_server", lambda *args, **kwargs: None),
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError, create=True),
    ):
        ray.init(address="local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, **options)
