import time
from io import BytesIO

import pytest

from bandit.errors import InvalidInput
from bandit.storage import open_storage


@pytest.fixture(params=["directory", "bucket"])
def storage(request, tmp_path):
    is_local = request.param == "directory"
    return open_storage(tmp_path / "root" if is_local else request.getfixturevalue("s3_url") + "/")


def test_files_are_written_listed_and_deleted(storage):
    assert storage.list_directory() == ([], [])
    for key in (".marker", "a/b/one", "a/b/two", "a/b/two"):
        storage.upload(key, BytesIO(key.encode()))

    assert storage.list_directory() == (["a"], [".marker"])
    assert storage.list_directory("a") == (["a/b"], [])
    assert sorted(storage.iter_files()) == [".marker", "a/b/one", "a/b/two"]
    assert storage.read_bytes("a/b/two") == b"a/b/two"
    assert storage.get_modified_time("a/b/one") == pytest.approx(time.time(), abs=600)

    for key in ("a/b/one", "a/b/two", "a/b/two"):
        storage.delete(key)
    assert storage.list_directory() == ([], [".marker"])
    assert not storage.has_file("a/b/one")
    with pytest.raises(FileNotFoundError):
        storage.read_bytes("a/b/one")


def test_a_file_of_several_upload_parts_is_read_back(storage):
    content = bytes(range(256)) * 50_000
    storage.upload("large", BytesIO(content))
    assert storage.read_bytes("large") == content


def test_rejected_credentials_are_an_os_error_that_names_the_url(s3_url, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-test-password")
    with pytest.raises(OSError, match=s3_url) as error:
        open_storage(s3_url).has_file("file")
    assert "wrong-test-password" not in str(error.value)


def test_an_unsupported_scheme_is_rejected():
    with pytest.raises(InvalidInput, match="s3://, gs:// or az://"):
        open_storage("ftp://127.0.0.1/log")
