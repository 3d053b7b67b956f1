"""How long a failing server is waited for."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from storage.io.environment import number_from_environment

T = TypeVar("T")

_OUTAGE_SECONDS = 330.0
_UNREACHED_SECONDS = 10.0  # a server that has never answered is more likely mistyped than down
_QUIET_SECONDS = 2.0
_LONGEST_PAUSE = 8.0

log = logging.getLogger(__name__)
_reached = False


class TransientError(OSError):
    """A transient failure: the same request may work later."""


class UnreachableError(TransientError):
    """No connection could be made."""


def note_reached() -> None:
    """Record that the server has answered this process, or the driver that it works for.

    From then on, a failure to connect counts as an outage, and not as a mistyped endpoint.
    """
    global _reached
    _reached = True


def persist(request: Callable[[], T]) -> T:
    """Call `request`, and repeat it through an outage, which is timed from the first failure."""
    import tenacity

    limit = number_from_environment("DESCANT_S3_RETRY_SECONDS", _OUTAGE_SECONDS)
    first_failure = None
    has_warned = False

    def gives_up(state: Any) -> bool:
        nonlocal first_failure, has_warned
        error = state.outcome.exception()
        first_failure = first_failure or state.outcome_timestamp
        waited = state.outcome_timestamp - first_failure
        patience = limit
        if isinstance(error, UnreachableError) and not _reached:
            patience = min(limit, _UNREACHED_SECONDS)
        if _QUIET_SECONDS < waited < patience and not has_warned:
            has_warned = True
            log.warning("trying again for up to %g s: %s", patience, error)
        return waited >= patience

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        wait=tenacity.wait_random_exponential(multiplier=0.1, max=_LONGEST_PAUSE),
        stop=gives_up,
        reraise=True,
    )(request)
