"""Regret of slates against top-k textbook Thompson Sampling, and how new items fare.

    python -m benchmarks.personalization.slates [--worlds N] [--deezer RATES.csv]

RATES.csv has the columns user, item and rate, from Bendada, Salha and Bontempelli (2020).
"""

import argparse
from functools import partial

import numpy as np
import polars as pl

from benchmarks.personalization.regret import measure_regret
from simulations import World
from simulations.segment_policies import SegmentThompson, TopTextbook
from simulations.segment_runner import simulate_segments
from simulations.segment_world import SegmentWorld

_BIAS = (1, 0.6, 0.35)
_DAY_COUNT, _DAILY_ITEMS, _DAILY_REQUESTS, _DAILY_BATCHES = 10, 5, 20_000, 5


def build_world(arm_count, median, sigma, bias, seed, cascade=False):
    rates = median * np.random.default_rng([3, seed]).lognormal(0, sigma, arm_count)
    return SegmentWorld(World(rates), position_bias=bias, cascade=cascade)


def build_deezer_world(path, seed):
    users = pl.read_csv(path).partition_by("user")
    bias = (np.arange(1, 13) ** -0.7).tolist()
    return SegmentWorld(World(users[seed]["rate"].to_list()), position_bias=bias)


WORLDS = {
    "3 of 80 at 1%": partial(build_world, 80, 0.01, 0.4, _BIAS),
    "3 of 80 at 5%": partial(build_world, 80, 0.05, 0.4, _BIAS),
    "6 of 30 at 5%": partial(build_world, 30, 0.05, 0.3, (1 / np.arange(1, 7)).tolist()),
    "Cascade, 3 of 80 at 5%": partial(build_world, 80, 0.05, 0.4, (1,) * 3, cascade=True),
    "Cascade, 6 of 30 at 20%": partial(build_world, 30, 0.2, 0.3, (1,) * 6, cascade=True),
}


def print_regret_row(name, build, world_count, horizon=200_000):
    thompson, textbook = (
        measure_regret(build, policy, range(world_count), horizon).mean()
        for policy in (SegmentThompson(), TopTextbook())
    )
    print(f"| {name} | {thompson:,.0f} | {textbook:,.0f} | {thompson / textbook:.2f} |", flush=True)


def measure_new_items(seed):
    """Five items a day join 80. On day 5, one of them is 1.3 times as good as any other item.

    Return the largest share of position 0 that a day's items take in their first batch, and the
    good item's share on its first and its last day.
    """
    item_count = 80 + _DAILY_ITEMS * (_DAY_COUNT - 1)
    rates = 0.05 * np.random.default_rng([4, seed]).lognormal(0, 0.4, item_count)
    days = np.r_[np.zeros(80, int), np.arange(1, _DAY_COUNT).repeat(_DAILY_ITEMS)]
    best_item = days.searchsorted(5)
    rates[best_item] = 1.3 * rates.max()
    arrivals = {str(item + 1): day * _DAILY_REQUESTS for item, day in enumerate(days.tolist())}
    result = simulate_segments(
        SegmentWorld(World(rates, arrivals=arrivals), position_bias=_BIAS),
        {"": SegmentThompson()},
        horizon=_DAY_COUNT * _DAILY_REQUESTS,
        runs=1,
        batch_size=_DAILY_REQUESTS // _DAILY_BATCHES,
        seed=seed,
    )
    traffic = np.array([*result.policies[""].traffic.values()]).reshape(item_count, _DAY_COUNT, -1)
    initial_share = max(traffic[days == day, day, 0].sum() for day in range(1, _DAY_COUNT))
    return initial_share, traffic[best_item, 5].mean(), traffic[best_item, -1].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=12)
    parser.add_argument("--deezer")
    arguments = parser.parse_args()
    print("| World | Pullarm | Textbook | Ratio |\n|---|--:|--:|--:|")
    for name, build in WORLDS.items():
        print_regret_row(name, build, arguments.worlds)
    if arguments.deezer:
        print_regret_row("12 of 862", partial(build_deezer_world, arguments.deezer), 5, 100_000)
    initial_share, first, last = np.array([*map(measure_new_items, range(arguments.worlds))]).T
    print(
        f"\nA day's new items, before any reward: at most {initial_share.max():.0%} of position 0"
    )
    print(f"The good new item: {first.mean():.0%} on its first day, {last.mean():.0%} on its fifth")
    print(f"Its lowest share on the fifth day: {last.min():.0%}")


if __name__ == "__main__":
    main()
