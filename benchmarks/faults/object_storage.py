"""Replaces two replicas that share no disk while their object store stalls, then audits the log.

    python -m benchmarks.faults.object_storage [--kills 10] [--seed 0]

Each replica is killed with SIGKILL and replaced by one with an empty data directory. Every second
kill happens while the store is stopped with SIGSTOP. Needs minio. Exits with 1 on a fault.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.faults.findings import print_findings
from tests.support.ledger import Ledger
from tests.support.redis_server import RedisServer
from tests.support.s3_server import BUCKET_URL, S3Server
from tests.support.server import Server

LOG_URL = f"{BUCKET_URL}/log"


def start_replica(root, redis):
    flags = ("--redis-url", redis.url, "--log-dir", LOG_URL, "--log-flush-seconds", 0)
    return Server(tempfile.mkdtemp(dir=root), *flags)


def run_faults(root, redis, store, replicas, arguments):
    """Return the ledger of the load that ran during the faults."""
    rng = random.Random(arguments.seed)
    with Ledger(replicas, seed=arguments.seed) as ledger:
        for kill_index in range(arguments.kills):
            ledger.wait_for_progress(20)
            time.sleep(rng.uniform(0, 0.5))  # to any point of the log's half-second cycle
            if is_stalled := kill_index % 2 == 0:
                store.process.send_signal(signal.SIGSTOP)
                time.sleep(1)
            index = (kill_index + kill_index // 2) % len(replicas)
            replicas[index].process.kill()
            replicas[index].stop()
            replicas[index] = start_replica(root, redis)
            ledger.wait_for_progress(20)
            if is_stalled:
                backlogs = replicas[index].get_samples("pullarm_log_backlog_events")
                print(f"{sum(backlogs):,.0f} events waited in Redis during the stall", flush=True)
                store.process.send_signal(signal.SIGCONT)
        ledger.wait_for_progress(20)
    return ledger


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as root,
        RedisServer(Path(root, "redis")) as redis,
        S3Server(Path(root, "s3")) as store,
        mock.patch.dict(os.environ, store.build_client_environment(), clear=True),
    ):
        replicas = []
        try:
            replicas.extend(start_replica(root, redis) for _ in range(2))
            ledger = run_faults(root, redis, store, replicas, arguments)
            audit = ledger.run_audit(LOG_URL)
        finally:
            for replica in replicas:
                replica.stop()
    print_findings(ledger, audit)
    sys.exit(bool(audit.get_faults()))


if __name__ == "__main__":
    main()
