import pytest

from service.runtime.memory_limit import read_memory_limit


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "1000"}),
        ("0::/pod/app", {"pod/app/memory.max": "max", "pod/memory.max": "1000"}),
        ("5:cpu:/docker/1\n4:memory:/docker/1", {"memory/memory.limit_in_bytes": "1000"}),
    ],
)
def test_a_cgroup_limit_replaces_the_ram(tmp_path, membership, files):
    assert read_memory_limit(tmp_path) > 2**28
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for path, text in (paths | {"proc/self/cgroup": membership}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert read_memory_limit(tmp_path) == 1000
