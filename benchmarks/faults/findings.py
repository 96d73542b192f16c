"""Prints what a ledger holds and what its audit found."""

from dataclasses import asdict
from statistics import median

from tests.support.ledger import KINDS


def print_findings(ledger, audit):
    rows = {
        "decisions acknowledged": sum(map(len, ledger.decisions.values())),
        "rewards acknowledged": sum(map(len, ledger.rewards.values())),
    }
    outcomes = {f"{route}: {outcome}": count for (route, outcome), count in ledger.outcomes.items()}
    rows |= dict(sorted(outcomes.items())) | asdict(audit)
    for label, count in rows.items():
        print(f"{label.replace('_', ' '):34}{count:>10,}")
    if latencies := ledger.degraded_seconds:
        print(f"degraded after: median {median(latencies):.3f} s, at most {max(latencies):.3f} s")
    gaps = ", ".join(f"{name} {ledger.get_longest_gap(name):.2f} s" for name in KINDS)
    print(f"longest time with nothing recorded: {gaps}", flush=True)
