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


class PassingError(OSError):
    """The same request may work later."""


class UnreachableError(PassingError):
    """No connection could be made."""


def note_reached() -> None:
    """The server has answered this process, or the one that it works for."""
    global _reached
    _reached = True


def persist(request: Callable[[], T]) -> T:
    """Repeat `request` through an outage, which is counted from the first failure."""
    import tenacity

    limit = number_from_environment("DESCANT_S3_RETRY_SECONDS", _OUTAGE_SECONDS)
    began, warned = None, False

    def gives_up(state: Any) -> bool:
        nonlocal began, warned
        error, began = state.outcome.exception(), began or state.outcome_timestamp
        is_doubtful = isinstance(error, UnreachableError) and not _reached
        patience, waited = (
            min(limit, _UNREACHED_SECONDS) if is_doubtful else limit,
            state.outcome_timestamp - began,
        )
        if _QUIET_SECONDS < waited < patience and not warned:
            warned = True
            log.warning("trying again for up to %g s: %s", patience, error)
        return waited >= patience

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(PassingError),
        wait=tenacity.wait_random_exponential(0.1, _LONGEST_PAUSE),
        stop=gives_up,
        reraise=True,
    )(request)
