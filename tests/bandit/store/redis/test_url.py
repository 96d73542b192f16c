import pytest

from bandit.errors import InvalidInput
from bandit.store.redis.url import RedisUrl


def test_a_sentinel_url_has_hosts_a_master_a_database_and_two_logins():
    url = "redis+sentinel://app:p%40ss@[::1]:26380,one/main/2?sentinel_password=s%26s"
    redis_url = RedisUrl.parse(url)

    assert redis_url.endpoints == [("::1", 26380), ("one", 26379)]
    assert redis_url.master_name == "main"
    data, sentinel = redis_url.options, redis_url.sentinel_options
    assert (data.username, data.password, data.database) == ("app", "p@ss", 2)
    assert (sentinel.username, sentinel.password, sentinel.database) == (None, "s&s", 0)
    assert "ss@" not in repr(redis_url)
    assert "p@ss" not in repr(redis_url)


def test_a_socket_url_takes_its_path_and_options():
    redis_url = RedisUrl.parse("unix:///run/my%20redis.sock?db=3&password=word\n")

    options = redis_url.options
    assert (options.socket_path, options.database, options.password) == (
        "/run/my redis.sock",
        3,
        "word",
    )


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("localhost:6379", "should start with redis://"),
        ("redis://:secret#1@host", "%23"),
        ("redis://:secret/1@host", "%2F"),
        ("redis://:secret?1@host", "%3F"),
        ("redis://:[secret@host", "cannot be read"),
        ("redis://host:secret", "port"),
        ("redis://:secret@", "host is missing"),
        ("redis://:secret@one,two", "redis+cluster://"),
        ("redis://:secret@host/main", "database"),
        ("redis+cluster://:secret@host/1", "0 on a Cluster"),
        ("redis+sentinel://:secret@host", "name the master"),
        ("redis://:secret@host?retry_on_timeout=true", "are db, username, password"),
        ("redis://:secret@host?ssl_ca_certs=ca.pem", "are db, username, password"),
        ("rediss://:secret@host?ssl_ca_certs=/missing.pem", "No such file"),
        ("rediss://:secret@host?ssl_cert_reqs=maybe", "TLS options"),
    ],
)
def test_a_wrong_url_is_refused_without_showing_its_password(url, cause):
    with pytest.raises(InvalidInput) as raised:
        RedisUrl.parse(url)

    assert cause in str(raised.value)
    assert "secret" not in str(raised.value)
