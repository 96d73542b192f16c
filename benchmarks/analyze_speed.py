"""Time `pullarm analyze` beside a tea-tasting script on polars, as whole commands.

    python benchmarks/analyze_speed.py --peer-python PYTHON [--shape units] [--rows 10000000]

PYTHON is an interpreter that has tea-tasting and polars. Both sides judge a binary metric and a
mean with CUPED, alternate, and must agree on the effect. Needs Linux, for the peak memory.
Install pytest on neither side: where it is present, importing scipy.special imports it too.
"""

import argparse
import json
import math
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FLAGS = "--arm-column arm --control a0 --metric revenue --metric bought --covariate revenue=before"
# Scanning lazily is the quicker and leaner of polars's two ways to feed tea-tasting.
PEER = """
import sys, polars as pl, tea_tasting as tt
path = sys.argv[1]
data = {load}
test = tt.Experiment({metrics}, variant="arm")
results = test.analyze(data, control="a0", all_variants=True)
{more}
print(results["a0", "a1"]["revenue"].treatment - results["a0", "a1"]["revenue"].control)
"""
MEANS = 'bought=tt.Mean("bought"), revenue=tt.Mean("revenue", "before")'
RATIOS = (
    'bought=tt.RatioOfMeans("bought", "n"), revenue=tt.RatioOfMeans("revenue", "n", "before", "m")'
)
CSV = "pl.scan_csv(path)"
PER_UNIT = """.group_by("user").agg(
    pl.col("arm", "before").first(), pl.col("bought").max(), pl.col("revenue").sum()).collect()"""
PER_CLUSTER = """.group_by("shop", "arm").agg(
    pl.col("bought", "revenue", "before").sum(), n=pl.len(), m=pl.len()).collect()"""
BY_PART = """
for part in (data.partition_by("country") + data.partition_by("day")):
    test.analyze(part, control="a0")
"""
DAYS = 'pl.read_csv(path, try_parse_dates=True).with_columns(day=pl.col("at").dt.date())'

# shape: (our extra flags, what the peer's script has in place of the defaults)
SHAPES = {
    "units": ("", {}),
    "parquet": ("", {"load": "pl.scan_parquet(path)"}),
    "json-lines": ("", {"load": "pl.scan_ndjson(path)"}),
    "decimal-commas": ("", {"load": 'pl.scan_csv(path, separator=";", decimal_comma=True)'}),
    "yes-no": ("", {"load": CSV + '.with_columns((pl.col("bought") == "yes").cast(pl.Int8))'}),
    "wide": ("", {}),
    "twenty-arms": ("", {}),
    "events": ("--unit-column user", {"load": CSV + PER_UNIT}),
    "clusters": ("--cluster-column shop", {"load": CSV + PER_CLUSTER, "metrics": RATIOS}),
    "segments-and-days": ("--segment country --time-column at", {"load": DAYS, "more": BY_PART}),
}


def write_table(shape: str, rows: int, path: Path) -> None:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    user = random.integers(0, rows // 10, rows) if shape == "events" else np.arange(rows)
    arms = 20 if shape == "twenty-arms" else 2
    shop = random.integers(0, rows // 100, rows)[user]
    before = random.gamma(2, 10, rows)[user]
    table = pl.DataFrame(
        {
            "user": user,
            "arm": pl.Series([f"a{arm}" for arm in range(arms)])[shop % arms],
            "bought": (random.random(rows) < 0.05).astype(np.int8),
            "revenue": (0.6 * before + random.gamma(2, 5, rows) + shop % 2).round(2),
            "before": before.round(2),
        }
    )
    if shape == "yes-no":
        table = table.with_columns(bought=pl.Series(["no", "yes"])[table["bought"]])
    elif shape == "wide":
        table = table.with_columns(pl.col("before").alias(f"other {n}") for n in range(25))
    elif shape == "clusters":
        table = table.with_columns(shop=shop)
    elif shape == "segments-and-days":
        seconds = 1_767_225_600 + random.integers(0, 28 * 86_400, rows)
        table = table.with_columns(
            country=pl.Series([f"country {n}" for n in range(30)])[random.integers(0, 30, rows)],
            at=pl.from_epoch(pl.Series(seconds)),
        )
    if shape == "parquet":
        table.write_parquet(path)
    elif shape == "json-lines":
        table.write_ndjson(path)
    else:
        commas = shape == "decimal-commas"
        separator = ";" if commas else ","
        table.write_csv(path, separator=separator, decimal_comma=commas, datetime_format="%F %T")


def measure_command(command: list[str]) -> tuple[float, float, float, bytes]:
    """Return the wall seconds, CPU seconds, peak megabytes and output of `command`."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return (
        time.perf_counter() - start,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / 1024,
        output,
    )


def compare_shape(shape: str, rows: int, runs: int, peer_python: str) -> str:
    flags, script = SHAPES[shape]
    suffix = {"parquet": "parquet", "json-lines": "jsonl"}.get(shape, "csv")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"table.{suffix}")
        # In a process of its own, since a child's peak memory starts from its parent's.
        with multiprocessing.Pool(1) as pool:
            pool.apply(write_table, (shape, rows, path))
        pullarm = str(Path(sys.executable).with_name("pullarm"))
        command = [pullarm, "analyze", str(path), *f"{FLAGS} {flags} --json".split()]
        peer = PEER.format(**{"load": CSV, "metrics": MEANS, "more": ""} | script)
        run_pairs = [
            (measure_command(command), measure_command([peer_python, "-c", peer, str(path)]))
            for _ in range(runs)
        ]
    effect = json.loads(run_pairs[0][0][-1])["comparisons"][0]["effect"]
    if not math.isclose(effect, float(run_pairs[0][1][-1]), rel_tol=0.02):
        sys.exit(f"{shape}: the effects differ, {effect} against {float(run_pairs[0][1][-1])}")
    (seconds, peer_seconds), (cpu, peer_cpu), (memory, peer_memory) = (
        [statistics.median(pair[side][figure] for pair in run_pairs) for side in (0, 1)]
        for figure in range(3)
    )
    return (
        f"{shape}, {rows:,} rows: pullarm {seconds:.2f} s, {cpu:.2f} s CPU, {memory:.0f} MB; "
        f"tea-tasting {peer_seconds:.2f} s, {peer_cpu:.2f} s CPU, {peer_memory:.0f} MB; "
        f"{peer_seconds / seconds:.2f} times as fast in {memory / peer_memory:.2f} of the memory"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    # Both sides run from cached bytecode, as they do for a user after the first time.
    with tempfile.TemporaryDirectory() as bytecode:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", bytecode)
        compare_shape("units", 10_000, 1, options.peer_python)
        for name in options.shape or ["units"]:
            print(compare_shape(name, options.rows, options.runs, options.peer_python), flush=True)
