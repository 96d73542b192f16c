from pathlib import Path

import pytest

from tests.support.server import Server

# Runs the command with a 2 MB tmpfs on $0, in a mount namespace of its own.
MOUNT_TMPFS = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'


@pytest.mark.parametrize("is_external", [True, False])
def test_choose_keeps_answering(tmp_path, redis_server, is_external):
    (data_dir := tmp_path / "data").mkdir()
    prefix = ("unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT_TMPFS, data_dir)
    flags = ("--redis-url", redis_server.url, "--deadline-ms", 20_000) if is_external else ()
    with Server(data_dir, *flags, prefix=prefix) as server:
        names = [f"experiment-{index}" for index in range(20)]
        for name in names:
            server.create(name, [f"arm-{index}" for index in range(10)])
        filler = Path(f"/proc/{server.process.pid}/root{data_dir}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(2**22))

        units = [{"unit_id": unit} for unit in range(100)]
        for name in names:
            reasons = {
                decision["reason"] for decision in server.post_batch(f"{name}/choose", units)
            }
            assert reasons <= ({"sampled"} if is_external else {"sampled", "degraded"})
        assert sum(server.get_samples("pullarm_decisions_total")) == 2_000
        filler.unlink()
