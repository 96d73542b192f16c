"""Parses a Redis URL into its mode, its endpoints and the options to connect with."""

import re
from dataclasses import dataclass, replace
from ssl import SSLContext
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from redis.asyncio import SSLConnection
from redis.exceptions import RedisError

from bandit.errors import InvalidInput
from bandit.store.redis.node import ConnectOptions, HostPort

_SCHEME = re.compile(r"unix|redis(?P<tls>s)?(?:\+(?P<mode>sentinel|cluster))?")
_LOGIN = ("username", "password")
_SENTINEL_LOGIN = ("sentinel_username", "sentinel_password")
_TLS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_password", "ssl_cert_reqs")
_ESCAPING = "write @ / ? # in a password as %40 %2F %3F %23"


@dataclass(frozen=True)
class RedisUrl:
    mode: str  # standalone, sentinel or cluster
    endpoints: list[HostPort]
    master_name: str
    options: ConnectOptions
    sentinel_options: ConnectOptions

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parse `url`. No error quotes it: any part of a mistyped URL may be its password."""
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            raise _build_url_error(f"it cannot be read; {_ESCAPING}") from None
        if not (scheme := _SCHEME.fullmatch(parts.scheme)):
            raise _build_url_error(
                "it should start with redis://, redis+sentinel://, redis+cluster://, "
                "one of those with rediss for TLS, or unix://"
            )
        mode, unix = scheme["mode"] or "standalone", parts.scheme == "unix"
        if parts.fragment or ("@" in parts.path and not unix):
            raise _build_url_error(_ESCAPING)
        hosts = parts.netloc.rpartition("@")[2].split(",")
        endpoints = [HostPort("", 0)] if unix else [_parse_endpoint(host, mode) for host in hosts]
        if mode == "standalone" and len(endpoints) > 1:
            raise _build_url_error("several hosts need redis+sentinel:// or redis+cluster://")

        options: dict[str, Any] = dict(parse_qsl(parts.query))
        allowed_options = ["db", *_LOGIN]
        allowed_options += _SENTINEL_LOGIN if mode == "sentinel" else ()
        allowed_options += (*_TLS, "ssl_check_hostname") if scheme["tls"] else ()
        if options.keys() - allowed_options:
            raise _build_url_error(
                f"the options of {parts.scheme}:// are {', '.join(allowed_options)}"
            )
        sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in _LOGIN}
        for name, value in zip(_LOGIN, (parts.username, parts.password), strict=True):
            if value:
                options[name] = unquote(value)

        segments = (
            [] if unix else [unquote(segment) for segment in parts.path.split("/") if segment]
        )
        if mode == "sentinel" and not segments:
            raise _build_url_error(f"name the master, as in {parts.scheme}://host:26379/mymaster")
        master_name = segments.pop(0) if mode == "sentinel" else ""
        database = "/".join(segments) or options.get("db", "0")
        if not database.isdecimal() or (mode == "cluster" and int(database)):
            raise _build_url_error("its database should be a number, and 0 on a Cluster")
        connect_options = ConnectOptions(
            options.get("username"),
            options.get("password"),
            int(database),
            _build_tls_context(options) if scheme["tls"] else None,
            unquote(parts.path) if unix else None,
        )
        sentinel_options = replace(connect_options, database=0, **sentinel_login)
        return cls(mode, endpoints, master_name, connect_options, sentinel_options)


def _build_tls_context(options: dict[str, Any]) -> SSLContext:
    check_hostname = options.get("ssl_check_hostname", "true").lower() not in ("false", "no", "0")
    files = {name: options[name] for name in _TLS if name in options}
    try:
        return SSLConnection(ssl_check_hostname=check_hostname, **files).ssl_context.get()
    except (OSError, RedisError) as error:
        raise _build_url_error(f"its TLS options or files cannot be used: {error}") from None


def _parse_endpoint(text: str, mode: str) -> HostPort:
    try:
        parts = urlsplit(f"//{text}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise _build_url_error(f"a port is not a number up to 65535; {_ESCAPING}") from None
    if not host:
        raise _build_url_error("a host is missing")
    return HostPort(host, port or (26379 if mode == "sentinel" else 6379))


def _build_url_error(cause: str) -> InvalidInput:
    return InvalidInput(f"the Redis URL is not valid: {cause}")
