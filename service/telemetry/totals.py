"""The counters and histograms of one replica, summed over every worker that it has run.

They live in the memory of the main process, so a full disk cannot affect them.
"""

import os
import secrets
import sys
import threading
from bisect import bisect_right
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from multiprocessing.managers import BaseManager
from typing import Any

from service.telemetry.exposition import format_header, format_series

Labels = tuple[str, ...]


@dataclass(frozen=True)
class Family:
    """A histogram if it has `bounds`, and otherwise a counter."""

    name: str
    help_text: str
    label_names: Labels
    bounds: tuple[float, ...] = ()

    def count_observations(self, values: list[float]) -> list[float]:
        """Return a histogram's samples for `values`: cumulative buckets, count and sum."""
        values = sorted(values)
        buckets = [bisect_right(values, bound) for bound in self.bounds]
        return [*buckets, len(values), len(values), sum(values)]

    def format_prefixes(self, label_values: Labels) -> list[str]:
        """Return the start of each sample's line for the series with `label_values`."""
        labels = dict(zip(self.label_names, label_values, strict=True))
        if not self.bounds:
            return [format_series(self.name, labels)]
        bounds = [*(str(float(bound)) for bound in self.bounds), "+Inf"]
        return [
            *(format_series(f"{self.name}_bucket", labels | {"le": bound}) for bound in bounds),
            *(format_series(f"{self.name}_{suffix}", labels) for suffix in ("count", "sum")),
        ]


@dataclass(slots=True)
class _Series:
    prefixes: list[str]
    values: list[float]
    text: str = ""  # empty if `values` changed after the last scrape


Increments = Mapping[Family, Mapping[Labels, Sequence[float]]]


class Totals:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # each worker's calls arrive on a thread of their own
        self._families: dict[Family, dict[Labels, _Series]] = {}

    def add_increments(self, increments: Increments) -> None:
        """Add `increments`, which hold a value for each sample of a series."""
        with self._lock:
            for family, family_increments in increments.items():
                all_series = self._families.setdefault(family, {})
                for labels, values in family_increments.items():
                    if series := all_series.get(labels):
                        series.values = [a + b for a, b in zip(series.values, values, strict=True)]
                        series.text = ""
                    else:
                        all_series[labels] = _Series(family.format_prefixes(labels), list(values))

    def render_text(self, experiments: Container[str] | None) -> str:
        """Return every series, after dropping those of an experiment not in `experiments`.

        They stay while they still change, as when Redis has lost its data. None drops nothing.
        """
        lines = []
        with self._lock:
            if experiments is not None:
                self._drop_deleted_series(experiments)
            for family, all_series in self._families.items():
                metric_type = "histogram" if family.bounds else "counter"
                lines.append(format_header(family.name, metric_type, family.help_text))
                for series in all_series.values():
                    if not series.text:
                        samples = zip(series.prefixes, series.values, strict=True)
                        series.text = "".join(f"{prefix}{float(n)}\n" for prefix, n in samples)
                    lines.append(series.text)
        return "".join(lines)

    def _drop_deleted_series(self, experiments: Container[str]) -> None:
        for family, all_series in self._families.items():
            if family.label_names[0] == "experiment":
                self._families[family] = {
                    labels: series
                    for labels, series in all_series.items()
                    if labels[0] in experiments or not series.text
                }


_replica_totals = Totals()


class _Manager(BaseManager):
    """Authenticates with the process's `authkey`, which only spawned workers inherit."""

    get_totals: Any


_Manager.register("get_totals", lambda: _replica_totals)


def share_totals() -> str:
    """Serve this process's totals to its workers from a thread. Return the socket's address."""
    # Linux's abstract namespace needs no file, so a killed process leaves nothing behind.
    address = f"\0pullarm-{secrets.token_hex(8)}" if sys.platform == "linux" else None
    server = _Manager(address).get_server()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return os.fsdecode(server.address)  # type: ignore[arg-type]


def connect_totals(address: str | None) -> Totals:
    """Return a proxy of the totals shared at `address`, or this process's own if it is None."""
    if address is None:
        return _replica_totals
    manager = _Manager(address)
    manager.connect()
    proxy: Totals = manager.get_totals()
    return proxy
