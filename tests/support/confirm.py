"""Scripted traffic for a confirm test on a real server.

Each experiment has a random salt. Units are picked by the public hash so that the arms come out
exactly as planned, and outcomes follow from a unit's rank in its arm, so chance plays no part.
"""

import io
import itertools
import time
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import polars as pl

from tests.support.server import EXPERIMENTS, wait_until


def compute_arm(plan, key):
    """Return the arm of `key` under `plan` as docs/confirm.md defines it, independently."""
    point = int(sha256(f"{plan['salt']}:{key}".encode()).hexdigest()[:12], 16) / 2**48
    ends = itertools.accumulate(plan["weights"].values())
    return next(arm for arm, end in zip(plan["weights"], ends, strict=True) if point < end)


def iter_unit_ids(plan, arm, prefix="u"):
    """Yield without end the ids that hash to `arm` under `plan`."""
    keys = (f"{prefix}{number}" for number in itertools.count())
    return (key for key in keys if compute_arm(plan, key) == arm)


def build_interleaved_units(plan, sizes, prefix="u"):
    """Return (key, arm, rank in the arm) for `sizes` units by arm, evenly interleaved."""
    units = [
        (key, arm, rank)
        for arm, size in sizes.items()
        for rank, key in zip(range(size), iter_unit_ids(plan, arm, prefix), strict=False)
    ]
    return sorted(units, key=lambda unit: (unit[2] + 0.5) / sizes[unit[1]])


def compute_point(rank, stream=0):
    """Return a point in [0, 1). Consecutive ranks cover it evenly; each `stream` is separate."""
    return (rank + 1) * (2, 3, 5, 7, 11, 13, 17, 19)[stream] ** 0.5 % 1


def download_export(server, name, file_format="csv", **query):
    response = server.http.get(
        f"{EXPERIMENTS}/{name}/export", params={"format": file_format, **query}
    )
    assert response.is_success, response.text
    return response.content


def read_export(server, name, **query):
    return pl.read_parquet(io.BytesIO(download_export(server, name, "parquet", **query)))


def send_events(server, name, events):
    """Send (unit, metric, value, seconds after its enrolment), once those times have passed."""
    enrolled = dict(read_export(server, name).select("unit_id", "enrolled_at").iter_rows())
    timestamps = [enrolled[unit] + timedelta(seconds=age) for unit, _, _, age in events]
    time.sleep(max((max(timestamps) - datetime.now(UTC)).total_seconds(), 0))
    rewards = [
        {"unit_id": unit, "metric": metric, "value": value}
        | {"event_id": number, "occurred_at": timestamp.isoformat()}
        for number, ((unit, metric, value, _), timestamp) in enumerate(
            zip(events, timestamps, strict=True)
        )
    ]
    return [
        receipt.get("status", receipt) for receipt in server.post_batch(f"{name}/reward", rewards)
    ]


def wait_for_report(server, name):
    """Return the final report of `name`. The wait reads only the state."""
    wait_until(lambda: server.get(name)["verdict"], 120)
    return server.get(f"{name}/report")
