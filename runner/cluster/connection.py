"""Joining a Ray cluster, or starting a private one that stays on this machine."""

import logging
import math
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from runner.cluster import ray_patches
from runner.termination import sigterm_deferred, stop_on_sigterm
from storage.errors import InputError
from storage.io.environment import environment_set

# The processes that an embedded Ray starts inherit these.
_EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this binds every listener to loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",
}
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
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
    import ray

    if ray.is_initialized():  # the caller's program owns the connection
        yield
        return
    with stop_on_sigterm(), ExitStack() as stack:
        if address is None:
            # Only for the block, since this process may join a cluster later.
            stack.enter_context(environment_set(_EMBEDDED_ENVIRONMENT))
            stack.enter_context(ray_patches.use_loopback_address())
        stack.callback(ray.shutdown)
        with ray_patches.keep_sigterm_handler():
            if address is None:
                _start_embedded(cpus, gpus)
            else:
                _join(address)
        yield


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, **_QUIET)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"cannot join the Ray cluster at {address}: {error}") from error


def _socket_folder() -> str:
    """A writable folder for Ray that is short enough for Unix sockets, whose paths hold about 100 bytes."""
    for parent in filter(None, (os.environ.get("RAY_TMPDIR"), os.environ.get("TMPDIR"), *_SHORT_FOLDERS)):
        folder = Path(parent, "ray").absolute()
        is_short = len(os.fsencode(folder)) <= _LONGEST_FOLDER
        if is_short and os.access(folder if folder.exists() else parent, os.W_OK):
            return str(folder)
    raise InputError(
        f"Ray needs a writable folder with a path under {_LONGEST_FOLDER - 3} bytes: set RAY_TMPDIR"
    )


def _startup_concurrency(workers: int) -> int:
    """How many workers Ray may start at once.

    Its default is the number of cores. It warns on stdout if there are four times as many workers as that,
    so the limit is raised for a run whose workers far outnumber the cores.
    """
    default = min(workers, os.cpu_count() or 1)
    return max(default, math.ceil(workers / 2))


def _start_embedded(cpus: int, gpus: int) -> None:
    import ray

    if "RAY_AUTH_TOKEN_PATH" not in os.environ and not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # or Ray writes one to the home folder
    with (
        sigterm_deferred(),  # Ray leaves its agents behind if it is stopped as it starts
        ray_patches.skip_api_server(),
        ray_patches.use_minimal_agent(),
    ):
        ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=False,
            _temp_dir=_socket_folder(),
            _system_config={"worker_maximum_startup_concurrency": _startup_concurrency(cpus)},
            **_QUIET,
        )
