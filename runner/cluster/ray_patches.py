"""Replacements for private parts of Ray, where it has no argument or variable that does the job.

Each lasts for one `with` block. If Ray drops a name, the block raises AttributeError before Ray starts.
tests/runner/test_cluster.py checks their effects, and pyproject.toml bounds Ray's version because of them.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@contextmanager
def _replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*arguments: Any, **options: Any) -> None:
    pass


def keep_sigterm_handler() -> AbstractContextManager[None]:
    """Stop `ray.init` from replacing this process's SIGTERM handler.

    On the main thread it always does. Putting ours back afterwards would leave Ray's in place for the seconds
    that it takes to start, and a SIGTERM then would exit with the wrong status and leave Ray's agents behind.
    """
    from ray._private import utils

    return _replaced(utils, "set_sigterm_handler", _do_nothing)


def skip_api_server() -> AbstractContextManager[None]:
    """Stop `ray.init` from starting the API server, which asks three cloud metadata addresses where it is.

    It starts and asks even with `include_dashboard=False` and RAY_USAGE_STATS_ENABLED=0. Actors and tasks do
    not need it.
    """
    from ray._private.node import Node

    return _replaced(Node, "start_api_server", _do_nothing)


def use_minimal_agent() -> AbstractContextManager[None]:
    """Make `ray.init` start the minimal node agent. The full one starts slowly, and serves HTTP.

    Ray chooses between them only by whether the dashboard's packages can be imported, and `ray job submit`
    needs those to be installed.
    """
    from ray._private import utils

    return _replaced(
        utils, "get_dashboard_dependency_error", lambda: ImportError("the agent is to be minimal")
    )


def use_loopback_address() -> AbstractContextManager[None]:
    """Make this process's Ray take 127.0.0.1 as the node's address, and so listen on nothing else.

    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 does that for the processes that Ray starts. In this one it is read
    only when Ray is imported, which a notebook may have done already, and it would then also hold for any
    cluster that is joined later. `ray.init` rewrites `_node_ip_address="127.0.0.1"` to an outward address.
    """
    from ray._private import ray_constants

    return _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False)
