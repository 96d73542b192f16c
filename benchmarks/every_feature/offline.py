"""The commands and functions that need no server."""

from functools import partial

import numpy as np
import polars as pl
from scipy.special import ndtr

from bandit import policy, stats
from bandit.log import SCHEMA, read_log
from benchmarks.every_feature.operations import time_command
from benchmarks.every_feature.timing import time_call
from simulations import Thompson, World, simulate


def _build_unit_table(rows, metrics):
    rng = np.random.default_rng(0)
    columns = {f"m{n}": rng.exponential(20, rows).round(2) for n in range(metrics)}
    return pl.DataFrame({"arm": rng.choice(["ancien", "modèle"], rows), **columns})


def measure_files(server, scale):
    time_pullarm, directory = partial(time_command, server), server.data_dir
    rows, columns, arms = 100_000 * scale, 100 * scale, 10 * scale
    _build_unit_table(rows, 2).write_csv(directory / "long.csv")
    _build_unit_table(2_000, columns).write_csv(directory / "wide.csv")

    def time_analyze(file, metrics):
        flags = [f"--metric=m{n}" for n in range(metrics)]
        return time_pullarm(
            "analyze", directory / file, "--arm-column=arm", "--control=ancien", *flags
        )

    yield "pullarm analyze, rows", rows, time_analyze("long.csv", 2)
    yield "pullarm analyze, columns", columns, time_analyze("wide.csv", 1)
    yield "pullarm analyze, metrics", 5 * scale, time_analyze("wide.csv", 5 * scale)
    power = time_pullarm("power", "--baseline", 0.05, "--mde", 0.005 / scale**0.5)
    yield "pullarm power, units", 31_000 * scale, power
    rates = ",".join(f"{rate:.4f}" for rate in np.linspace(0.03, 0.05, arms))
    simulation = time_pullarm("simulate", "--rates", rates, "--horizon", 10_000, "--runs", 20)
    yield "pullarm simulate, arms", arms, simulation

    log, count = directory / "old-log" / "old" / "0", 300 * scale
    events = pl.DataFrame({"sequence": range(20), "time": 0, "incarnation": "0"})
    events = events.match_to_schema(
        {name: events.schema.get(name, kind) for name, kind in SCHEMA.items()},
        missing_columns="insert",
    ).cast(SCHEMA)
    log.mkdir(parents=True)
    for number in range(count):
        later = events.with_columns(pl.col("sequence") + number * len(events))
        later.write_parquet(log / f"events-{number}-0_{number}-1.parquet", compression="lz4")
    yield "read_log, files", count, time_call(lambda: read_log(log).collect())


def measure_functions(_, scale):
    rng, size, groups = np.random.default_rng(0), 50_000 * scale, 100 * scale
    a, b, c, d = rng.exponential(20, (4, size))
    for name, call in {
        "compare": partial(stats.compare, a, b),
        "compare of rates": partial(stats.compare, a > 60, b > 60),
        "z_test": partial(stats.z_test, a, b, variances=(400, 400)),
        "non_inferiority_test": partial(stats.non_inferiority_test, a, b, margin=1),
        "equivalence_test": partial(stats.equivalence_test, a, b, margin=1),
        "always_valid_test": partial(stats.always_valid_test, a, b, tau=1),
        "ratio_test": partial(stats.ratio_test, (a, c), (b, d)),
        "cluster_test": partial(stats.cluster_test, (a, (9 * c) // 1), (b, (9 * d) // 1 + 1e6)),
        "cuped_test": partial(stats.cuped_test, (a, c), (b, d)),
        "cuped_saving": partial(stats.cuped_saving, a, c),
        "interaction_test": partial(stats.interaction_test, (a, b), (c, d)),
        "ks_test": partial(stats.ks_test, a, b),
        "ks_one_sample": partial(stats.ks_one_sample, a, ndtr),
        "mann_whitney_test": partial(stats.mann_whitney_test, a, b),
    }.items():
        yield f"{name}, units an arm", size, time_call(call)

    pairs, counts = list(zip(a.reshape(groups, -1), b.reshape(groups, -1), strict=True)), a[:groups]
    counts = 100 + counts.astype(int)
    for name, call in {
        "segment_effects": partial(stats.segment_effects, {str(n): p for n, p in enumerate(pairs)}),
        "effect_over_time": partial(stats.effect_over_time, pairs),
        "chi_square_test": partial(stats.chi_square_test, np.c_[counts, 9 * counts[::-1]]),
        "sample_ratio_test": partial(stats.sample_ratio_test, counts),
        "adjust": partial(stats.adjust, rng.random(groups).tolist()),
        "Design.sample_size": partial(
            stats.Design(baseline=0.05, weights=counts).sample_size, 0.01
        ),
        "policy.race": partial(
            policy.compute_p_best, 1.0 * counts[:, None], np.full((groups, 1), 2e3)
        ),
    }.items():
        yield f"{name}, groups", groups, time_call(call)

    world, horizon = World([0.04, 0.045, 0.05], delay=500), 10_000 * scale
    run_simulation = partial(simulate, world, {"thompson": Thompson()}, horizon=horizon, runs=20)
    yield "simulate, steps", horizon, time_call(run_simulation)
