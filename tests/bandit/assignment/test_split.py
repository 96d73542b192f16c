import pytest

from bandit.assignment.split import Split, hash_key, hash_surface_key


# Each is the start of: printf %s SALT:KEY | sha256sum
@pytest.mark.parametrize(
    ("salt", "key", "digest"),
    [
        ("salt", "u1", 0x89C939ED18E0),
        ("salt", "42", 0x4EA320B0329F),
        ("0123456789abcdef", "user@example.com", 0xA33A4D3EB18F),
        ("salt", "é", 0xD730CB2CBAAF),
        ("salt", "用户", 0x827093EFA62A),
        ("salt", "😀", 0x009D30B6D07E),
        ("salt", "a:b", 0x1380373D881F),
    ],
)
def test_the_hash_never_changes(salt, key, digest):
    assert hash_key(salt, key) == digest / 2**48


def test_the_hash_of_a_surface_never_changes():
    assert hash_surface_key("home", "u1") == 0xB5A65588F7CF / 2**48


def test_a_point_on_a_boundary_belongs_to_the_later_arm():
    point = hash_key("salt", "u1")
    assert Split("salt", {"z": point, "a": 1 - point}).assign_key("u1") == "a"
    assert Split("salt", {"z": point + 1e-12, "a": 1 - point}).assign_key("u1") == "z"


def test_a_small_share_is_not_rounded_away():
    split = Split("salt", {"a": 0.9995, "b": 0.0005})
    assert 25 < sum(split.assign_key(str(unit)) == "b" for unit in range(100_000)) < 75
