"""One request to S3. botocore finds the credentials, the region and the endpoint, and obstore sends it."""

import errno
import os
import re
import threading
from collections.abc import Callable
from datetime import timedelta
from functools import cache, lru_cache
from typing import Any, TypeVar

import botocore.session
from botocore.exceptions import BotoCoreError, ClientError, CredentialRetrievalError
from botocore.exceptions import ConnectionError as ProviderUnreachableError
from obstore.exceptions import AlreadyExistsError, BaseError, GenericError, PreconditionError
from obstore.store import S3Store

from storage.io.retries import TransientError, UnreachableError, note_reached, persist

T = TypeVar("T")
Action = Callable[[S3Store, str], T]  # of a client and a key
Environment = tuple[tuple[str, str], ...]

_TIMEOUT_SECONDS = 300.0
_FINAL_STATUS = re.compile(r"status code: (3\d\d|4(?!08|29)\d\d|501)|redirect without LOCATION")
_PASSING_CODE = re.compile(r"<Code>(RequestTimeout|ExpiredToken)<")  # they come with status 400

_obstore_pids: set[int] = set()  # the process that started obstore's threads
_credentials_lock = threading.Lock()


def is_forked() -> bool:
    """Whether this process was forked from one that had used obstore, and so cannot use it."""
    return bool(_obstore_pids) and os.getpid() not in _obstore_pids


@cache
def _account(environment: Environment) -> tuple[Any, dict[str, Any]]:
    """Credentials that renew themselves, and the options that go with them."""
    session = botocore.session.get_session()
    variables = dict(environment)
    options = {
        "region": variables.get("AWS_REGION") or session.get_config_variable("region"),
        "endpoint": variables.get("AWS_ENDPOINT_URL_S3")
        or variables.get("AWS_ENDPOINT_URL")
        or variables.get("AWS_ENDPOINT")
        or session.get_scoped_config().get("endpoint_url"),
    }
    is_public = variables.get("AWS_SKIP_SIGNATURE", "").lower() in ("1", "true", "on", "yes", "y")
    credentials = None if is_public else session.get_credentials()
    if not (credentials or is_public):
        raise ValueError(
            "found no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE,"
            " or for a public bucket AWS_SKIP_SIGNATURE=true"
        )
    return credentials, {name: value for name, value in options.items() if value}


@lru_cache(maxsize=64)
def _client(bucket: str, environment: Environment, keys: Any, timeout: float) -> S3Store:
    options = dict(_account(environment)[1])
    if keys:
        options |= {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
        if keys.token:
            options["session_token"] = keys.token
    plain_http = options.get("endpoint", "").startswith("http://")
    # Its own few retries save starting a large upload again. `persist` does the waiting.
    retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
    return S3Store(
        bucket,
        client_options={"allow_http": plain_http, "timeout": timedelta(seconds=timeout)},
        retry_config=retries,
        **options,
    )


def _current_client(bucket: str, timeout: float) -> S3Store:
    """A client for the present AWS_* variables and credentials, either of which may change."""
    environment = tuple((name, os.environ[name]) for name in os.environ if name.startswith("AWS_"))
    with _credentials_lock:
        credentials = _account(environment)[0]
    return _client(bucket, environment, credentials and credentials.get_frozen_credentials(), timeout)


def _as_os_error(url: str, error: Exception) -> OSError:
    """The OSError for a failed request: a TransientError if it is worth repeating."""
    text = str(error)
    message = f"{url}: {text.split('Debug source')[0].strip()[:400]}"
    if isinstance(error, ProviderUnreachableError | CredentialRetrievalError):
        return UnreachableError(message)
    if not isinstance(error, GenericError) or (_FINAL_STATUS.search(text) and not _PASSING_CODE.search(text)):
        return OSError(message)
    if "kind: Connect" in text:
        return UnreachableError(message)
    return TransientError(message)


def attempt(url: str, action: Action[T], timeout: float = _TIMEOUT_SECONDS) -> T:
    """Run `action` once, with a client and the key of `url`. Failures are OSErrors, like a disk's."""
    if is_forked():
        raise OSError(f"{url}: a forked process can only read from S3; start it with `spawn` to write")
    _obstore_pids.add(os.getpid())
    bucket, _, key = url.removeprefix("s3://").partition("/")
    try:
        result = action(_current_client(bucket, timeout), key)
    except FileNotFoundError as error:
        note_reached()
        reason = "No such bucket" if "NoSuchBucket" in str(error) else "No such object"
        raise FileNotFoundError(errno.ENOENT, reason, url) from None
    except (AlreadyExistsError, PreconditionError):
        raise FileExistsError(errno.EEXIST, "Another writer changed the object", url) from None
    except (BaseError, BotoCoreError, ClientError, ValueError) as error:
        raise _as_os_error(url, error) from None
    note_reached()
    return result


def request(url: str, action: Action[T]) -> T:
    """Run `action` as `attempt` does, and repeat it through an outage."""
    return persist(lambda: attempt(url, action))
