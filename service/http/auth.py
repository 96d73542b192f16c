"""Authorisation by three kinds of key. Without keys, only local clients are accepted."""

import re
from functools import lru_cache
from hmac import compare_digest
from ipaddress import ip_address
from typing import Literal

from service.http.errors import HttpError
from service.settings import Settings

Right = Literal["serve", "read", "admin"]

_OPEN = re.compile(r"/(healthz|readyz|docs|openapi\.json|(docs/)?assets/[^/]+)?")
_SERVE = re.compile(
    r"/v1/experiments/[^/]+/((choose|reward)(-batch)?|retract-batch|assignment)|/ofrep/.*"
)
_UNIT_DATA = re.compile(r"/v1/experiments/[^/]+/export")


def get_required_right(method: str, path: str) -> Right | None:
    """Return the right for `method` on `path`: by default read to read, and admin to change."""
    if _OPEN.fullmatch(path):
        return None
    if _SERVE.fullmatch(path):
        return "serve"
    return "read" if method in ("GET", "HEAD") and not _UNIT_DATA.fullmatch(path) else "admin"


def is_loopback(host: str) -> bool:
    """Return whether `host` is localhost or a loopback address."""
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Access:
    def __init__(self, settings: Settings) -> None:
        keys_by_right = {
            "serve": settings.serve_key,
            "read": settings.read_key,
            "admin": settings.admin_key,
        }
        self._keys = [
            (key.encode(), right) for right, keys in keys_by_right.items() for key in keys
        ]

    def check_right(self, headers: dict[bytes, bytes], right: Right) -> None:
        """Raise `HttpError` unless `headers` carry a key that grants `right`."""
        if not self._keys:
            return _check_local(headers.get(b"host", b"localhost"), headers.get(b"origin"))
        scheme, _, request_key = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer":
            request_key = headers.get(b"x-api-key", b"")  # OFREP's other scheme
        granted_rights = [
            granted for key, granted in self._keys if compare_digest(request_key.strip(), key)
        ]
        if not granted_rights:
            raise HttpError(401, "unauthorized", "send a valid key as 'Authorization: Bearer KEY'")
        if right not in granted_rights and "admin" not in granted_rights:
            raise HttpError(403, "forbidden", f"this route needs the {right} key")
        return None


@lru_cache(16)
def _check_local(host: bytes, origin: bytes | None) -> None:
    """Raise `HttpError` unless `host` is loopback and `origin` matches it.

    This rejects other sites' pages in the operator's browser, DNS rebinding included.
    """
    if not is_loopback(re.sub(r":\d*$", "", host.decode("latin-1")).strip("[]")):
        raise HttpError(403, "foreign_host", "without keys, the Host must be a loopback address")
    if origin is not None and origin.partition(b"://")[2] != host:
        raise HttpError(403, "foreign_origin", "without keys, other sites' pages are refused")
