"""Tell a store's passing failures from its lasting ones, and keep credentials out of both."""

import errno
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from fracdask.errors import NotFoundError, PassingError, StoreError

PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# By name, so that neither aiohttp nor botocore has to be installed.
PASSING_TYPES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "FSTimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "ResponseParserError",
    "TimeoutError",
}
SECRET_OPTION = re.compile("key|secret|token|pass|auth|credential|connection_string|cookie", re.I)


def public_url(url: str) -> str:
    """The URL without user name, password or query."""
    if "://" not in url:
        return url
    return re.sub(r"(?<=://)[^/]*@|\?[^\s'\"]*", "", url)


def secrets_in(url: str, options: Mapping[str, Any]) -> list[str]:
    parts = urlsplit(url.rpartition("::")[2]) if "://" in url else urlsplit("")
    found = [parts.password, unquote(parts.password or ""), *dict(parse_qsl(parts.query)).values()]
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
    detail = " ".join(map(public_url, f"{type(error).__name__}: {error}".split(" ")))
    for secret in secrets:
        detail = detail.replace(secret, "***")
    causes = list(_causes(error))
    statuses = {_status(cause) for cause in causes}
    names = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if not local and (statuses & PASSING_STATUSES or names & PASSING_TYPES):
        return PassingError(f"{where} does not answer ({detail}). Check the server and run again.")
    if statuses & {401, 403} or names & {"PermissionError", "NoCredentialsError"}:
        return StoreError(
            f"Access to {where} is refused ({detail}). Check the credentials and permissions."
        )
    if isinstance(error, FileNotFoundError | NotADirectoryError):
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
    return getattr(error, "status", None)
