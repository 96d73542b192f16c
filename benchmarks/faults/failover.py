"""What two replicas of the service lose when Redis fails over or is resharded under load.

    python -m benchmarks.faults.failover [EVENT ...] [--units 300000]

A master counts as dead after one second. Resharding needs redis-cli, and moves every slot off the
shard of the sticky experiment, which holds `--units` units first.
"""

import argparse
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks.faults.findings import print_findings
from tests.support.ledger import Ledger
from tests.support.redis_groups import Cluster, SentinelGroup, get_node_id, is_synchronized
from tests.support.server import Server, wait_until


def start_failover(group):
    old_master = group.get_master()
    group.start_failover()
    wait_until(lambda: is_synchronized(old_master), 60)


def kill_master(group):
    group.get_master().kill()


def freeze_master(group):
    """Stop the master of `group` until it is replaced. It resumes as a stale master."""
    old_master = group.get_master()
    old_master.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: group.get_master() is not old_master, 60)
    old_master.process.send_signal(signal.SIGCONT)
    time.sleep(2)


def kill_master_of_lagging_replica(group):
    """The replica's link is cut a second before the master dies."""
    master = group.get_master()
    master.client.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
    master.client.client_kill_filter(_type="replica")
    time.sleep(1)
    master.kill()


def kill_shard_master(cluster):
    cluster.get_owner("sticky").kill()


def move_slots(cluster, pipeline_size):
    source = cluster.get_owner("sticky")
    command = ["redis-cli", "--cluster", "rebalance", f"127.0.0.1:{source.port}"]
    options = [
        "--cluster-weight",
        f"{get_node_id(source)}=0",
        "--cluster-pipeline",
        str(pipeline_size),
    ]
    subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
    assert cluster.get_owner("sticky") is not source


EVENTS = {
    "sentinel-planned": (SentinelGroup, start_failover),
    "sentinel-kill": (SentinelGroup, kill_master),
    "sentinel-freeze": (SentinelGroup, freeze_master),
    "sentinel-lag": (SentinelGroup, kill_master_of_lagging_replica),
    "cluster-kill": (
        partial(Cluster, replicas=True, node_timeout_ms=1_000),
        kill_shard_master,
    ),
    "reshard-10": (Cluster, partial(move_slots, pipeline_size=10)),
    "reshard-1000": (Cluster, partial(move_slots, pipeline_size=1_000)),
}


@contextmanager
def start_replicas(data_dir, url):
    flags = ("--redis-url", url, "--log-flush-seconds", 0)
    with Server(data_dir, *flags) as one, Server(data_dir, *flags) as other:
        yield [one, other]


def run_event(event, units):
    start_group, inject_fault = EVENTS[event]
    with (
        tempfile.TemporaryDirectory() as root,
        start_group(Path(root, "redis")) as group,
        start_replicas(root, group.url) as servers,
    ):
        ledger = Ledger(servers)
        if event.startswith("reshard"):
            servers[0].post_batch("sticky/choose", [{"unit_id": unit} for unit in range(units)])
        with ledger:
            start_time = time.monotonic()
            ledger.wait_for_progress(200)
            rate = sum(map(len, ledger.decisions.values())) / (time.monotonic() - start_time)
            inject_fault(group)
            ledger.wait_for_progress(200)
        print(f"\n{event}, at {rate:,.0f} new decisions a second")
        print_findings(ledger, ledger.run_audit())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", nargs="*", metavar="EVENT", help=", ".join(EVENTS))
    parser.add_argument("--units", type=int, default=300_000)
    arguments = parser.parse_args()
    for event in arguments.events or EVENTS:
        run_event(event, arguments.units)


if __name__ == "__main__":
    main()
