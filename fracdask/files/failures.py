"""Tell a store's passing failures from its lasting ones, and keep credentials out of both."""

import errno
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

from fracdask.errors import NotFoundError, PassingError, StoreError
from fracdask.files.urls import public_url, split_query

PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# By name, so that none of the stores' libraries has to be installed.
PASSING_TYPES = {
    "ChecksumError",  # gcsfs
    "ChunkedEncodingError",  # requests
    "ClientConnectionError",  # aiohttp
    "ClientPayloadError",  # aiohttp
    "ConnectionError",
    "ContentDecodingError",  # requests
    "FSTimeoutError",  # fsspec
    "HTTPClientError",  # botocore
    "IncompleteReadError",
    "NoValidConnectionsError",  # paramiko
    "ResponseParserError",  # botocore
    "ServiceRequestError",  # Azure
    "ServiceResponseError",  # Azure
    "Timeout",  # requests
    "TimeoutError",
    "TransportError",  # google.auth
}
REFUSING_TYPES = {
    "AuthenticationException",  # paramiko
    "ClientAuthenticationError",  # Azure
    "NoCredentialsError",  # botocore
    "PermissionError",
    "RefreshError",  # google.auth
}
# paramiko has no type for a lost connection.
LOST_CONNECTION = re.compile(
    "connection dropped|Socket is closed|SSH protocol banner|SSH session not active|^EOFError: $"
)
URL = re.compile(r"\w+://[^\s'\"]*")
SECRET_OPTION = re.compile("key|secret|token|pass|auth|credential|connection_string|cookie", re.I)


class ForbiddenError(StoreError):
    """Status 403, which a server that hides its listing also gives for an absent key."""


def secrets_in(url: str, options: Mapping[str, Any]) -> list[str]:
    passwords = re.findall(r"://[^/:]*:([^/]*)@", url)  # urlsplit would refuse brackets
    query = dict(parse_qsl(split_query(url)[1].removeprefix("?")))
    found = [*passwords, *map(unquote, passwords), *query.values()]
    found += _secret_values(options, secret=False)
    return sorted({text for text in found if text and len(text) > 3}, key=len, reverse=True)


def _secret_values(value: Any, secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secret_values(item, secret or bool(SECRET_OPTION.search(str(name))))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secret_values(item, secret)
    elif secret and isinstance(value, str):
        yield value


def explain(error: Exception, where: str, secrets: list[str], local: bool) -> StoreError:
    causes = list(_causes(error))
    # Over HTTP, fsspec reports any failure to look a file up as its absence.
    told = causes[-1] if isinstance(error, FileNotFoundError) else error
    detail = URL.sub(lambda url: public_url(url[0]), f"{type(told).__name__}: {told}")
    for secret in secrets:
        detail = detail.replace(secret, "***")
    statuses = {status for cause in causes if (status := _status(cause))}
    names = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    passing = (
        statuses & PASSING_STATUSES
        or names & PASSING_TYPES
        or LOST_CONNECTION.search(detail)
        or getattr(error, "retryable", False)  # google.auth
    )
    if (passing and not local) or getattr(error, "errno", None) == errno.ESTALE:
        return PassingError(f"{where} does not answer ({detail}). Check the server and run again.")
    if 403 in statuses:
        return ForbiddenError(
            f"Access to {where} is refused, or it does not exist ({detail}). Check the path, and "
            "the credentials and permissions."
        )
    if 401 in statuses or names & REFUSING_TYPES:
        return StoreError(
            f"Access to {where} is refused ({detail}). Check the credentials and permissions."
        )
    if isinstance(error, FileNotFoundError | NotADirectoryError) and statuses <= {404}:
        return NotFoundError(
            f"{where} does not exist. Check the path{'' if local else ' and the bucket'}."
        )
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return StoreError(
            f"The disk of {where} is full. Free some space, then run the job again to resume it."
        )
    return StoreError(f"{where} cannot be used ({detail}).")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    if isinstance(error, OSError) and str(error).startswith("Forbidden: "):  # gcsfs
        return 403
    for name in ("status", "status_code", "code"):  # of aiohttp, Azure and Google
        status = getattr(error, name, None)
        if isinstance(status, int) or (isinstance(status, str) and status.isdecimal()):
            return int(status)
    return None
