import json
import shutil
import subprocess

import pytest

from bandit.errors import InvalidInput
from bandit.log import read_log
from service.runtime.backup import create_backup, restore_backup
from tests.support.ledger import KINDS, Ledger
from tests.support.server import PULLARM, Server, build_environment, wait_until

FLAGS = ("--deadline-ms", 20_000, "--log-flush-seconds", 0)


def run_command(*arguments):
    command = [PULLARM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=build_environment())


@pytest.fixture(scope="module")
def live_backup(tmp_path_factory):
    """A backup made under load, the service's data directory, and the ledger as it was before."""
    root = tmp_path_factory.mktemp("backup")
    data_dir = root / ("too long for a socket " * 5)
    with Server(data_dir, *FLAGS) as server, Ledger([server], caller_count=2) as ledger:
        ledger.wait_for_progress(50)
        wait_until(lambda: len(list(server.log_dir.glob("*/*/events-*"))) > 2 * len(KINDS))
        before = ledger.copy_state()
        run = run_command("backup", root / "backup", "--data-dir", data_dir)
        assert run.returncode == 0, run.stderr
        ledger.wait_for_progress()
    assert ledger.outcomes["choose", "degraded"] == 0
    return root / "backup", data_dir, before


def test_a_backup_under_load_restores_to_one_consistent_instant(live_backup, tmp_path):
    backup, _, ledger = live_backup
    run = run_command("restore", backup, "--data-dir", tmp_path)
    assert run.stdout.startswith("Restored the data of 2"), run.stderr

    with Server(tmp_path, *FLAGS) as restored:
        ledger.servers = [restored]
        assert ledger.run_audit().get_faults() == {}
        assert restored.post("sticky/choose", unit_id="new")["recorded"]
    for name in KINDS:
        sequence = read_log(tmp_path / "log" / name).collect()["sequence"]
        assert sequence.to_list() == list(range(1, len(sequence) + 1))


def test_a_stopped_service_is_backed_up_too(live_backup, tmp_path):
    _, data_dir, _ = live_backup

    run = run_command("backup", tmp_path, "--data-dir", data_dir, "--json")

    assert json.loads(run.stdout)["files"] > len(KINDS)
    assert read_log(tmp_path).collect().equals(read_log(data_dir / "log").collect())


def test_nothing_is_overwritten(live_backup, tmp_path):
    backup, data_dir, _ = live_backup
    log_dir = str(data_dir / "log")
    for function, arguments, cause in [
        (restore_backup, (backup, data_dir, log_dir), "holds data already"),
        (create_backup, (data_dir, log_dir, backup), "is not empty"),
        (create_backup, (tmp_path, log_dir, tmp_path / "new"), "holds no private Redis"),
        (create_backup, (data_dir, str(tmp_path), backup), "there is no log"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            function(*arguments)


def test_a_log_moves_to_a_bucket_and_is_backed_up_from_there(live_backup, tmp_path, s3_url):
    backup, _, _ = live_backup

    restore_backup(backup, tmp_path / "data", s3_url)
    create_backup(tmp_path / "data", s3_url, tmp_path / "second")

    expected = read_log(backup).collect()
    assert read_log(s3_url).collect().equals(expected)
    assert read_log(tmp_path / "second").collect().equals(expected)
    run = run_command("replay", s3_url, "--experiment", "sticky")
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [("redis.rdb", "damaged"), ("events-*", "damaged"), ("backup.json", "not a finished backup")],
)
def test_a_damaged_backup_restores_nothing(live_backup, tmp_path, pattern, cause):
    copy = shutil.copytree(live_backup[0], tmp_path / "copy")
    file = next(copy.rglob(pattern))
    file.write_bytes(file.read_bytes()[:-1])

    with pytest.raises(InvalidInput, match=cause):
        restore_backup(copy, tmp_path / "data", str(tmp_path / "data" / "log"))

    assert not (tmp_path / "data").exists()
