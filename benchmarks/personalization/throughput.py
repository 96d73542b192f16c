"""Recorded `choose` requests a second with segments and slates, as a share of plain `choose`.

    python -m benchmarks.personalization.throughput [SECONDS [ROUNDS]]

Every cell has traffic and rewards before the load starts. Medians over the rounds are printed.
Needs Linux and wrk.
"""

import json
import random
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.serving.rig import run_wrk, start_pullarm, wait_for_drain

# Arms, values of each segment, slate size.
PLAIN = (5, (), 1)
SHAPES = {
    "four-segments": (5, (3, 8, 2, 4), 1),
    "10000-cells": (5, (10, 10, 10, 10), 1),
    "3-of-80": (80, (), 3),
    "12-of-1000": (1_000, (), 12),
}


def count_trials(server, name):
    return sum(arm["trials"] for arm in server.get(name)["arms"])


def measure_request_rate(server, name, shape, directory, seconds):
    arm_count, value_counts, slate_size = shape
    segments = {f"s{i}": [f"v{n}" for n in range(count)] for i, count in enumerate(value_counts)}
    arms = [f"arm-{index}" for index in range(arm_count)]
    server.create(name, arms, segments=segments, personalize_by=[*segments], slate_size=slate_size)
    cells = [dict(zip(segments, cell, strict=True)) for cell in product(*segments.values())]
    random.Random(0).shuffle(cells)
    count = max(len(cells), 2_000)
    requests = [{"unit_id": unit, "segments": cells[unit % len(cells)]} for unit in range(count)]
    decisions = server.post_batch(f"{name}/choose", requests)
    rewards = [{"decision_id": each["decision_id"]} for each in decisions if each["decision_id"]]
    server.post_batch(f"{name}/reward", rewards[::20])
    wait_for_drain(server)

    path = Path(directory, "cells")
    path.write_text("\n".join(map(json.dumps, cells)))
    initial_count, kind = count_trials(server, name), "segments" if segments else "choose"
    load = run_wrk(server.url, kind, name, connections=64, seconds=seconds, detail=path)
    return (count_trials(server, name) - initial_count) / slate_size / load.seconds


def measure_round(seconds):
    """Return each shape's rate, and its ratio to a plain experiment's just before."""
    figures = {}
    with tempfile.TemporaryDirectory() as directory, start_pullarm(directory) as server:
        for name, shape in SHAPES.items():
            plain_rate = measure_request_rate(server, f"plain-{name}", PLAIN, directory, seconds)
            rate = measure_request_rate(server, name, shape, directory, seconds)
            figures[name] = rate, rate / plain_rate
    return figures


def main(seconds=3, round_count=5):
    rounds = [measure_round(seconds) for _ in range(round_count)]
    print("| Experiment | Requests a second | Of plain |\n|---|--:|--:|")
    for name in SHAPES:
        rates, ratios = zip(*(figures[name] for figures in rounds), strict=True)
        spread = f"{median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})"
        print(f"| {name} | {median(rates):,.0f} | {spread} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
