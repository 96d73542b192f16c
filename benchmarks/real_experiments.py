"""`bandit.stats` on the Upworthy headline tests and the ASOS experiments.

python benchmarks/real_experiments.py upworthy.csv asos_digital_experiments.csv.gz
"""

import argparse
import statistics
from collections import Counter

import polars as pl
from scipy.stats import chisquare, ttest_ind_from_stats

from bandit import stats

LEVEL = 0.05
TAU = 0.01  # of control's first mean: the data gives no planned effect


def analyze_upworthy(path):
    tests = pl.read_csv(path).group_by("test_id").agg("impressions", pl.col("cache_fault").max())
    print("| Upworthy | Tests | Flagged | By scipy |\n|---|--:|--:|--:|")
    for fault, name in (1, "During the cache fault"), (0, "At other times"):
        counts = tests.filter(cache_fault=fault)["impressions"].to_list()
        flagged_count = sum(stats.sample_ratio_test(arms).alarm for arms in counts)
        scipy_count = sum(chisquare(arms).pvalue < 0.001 for arms in counts)
        print(f"| {name} | {len(counts):,} | {flagged_count} | {scipy_count} |")


def analyze_asos(path):
    looks = pl.read_csv(path, schema_overrides={"experiment_id": pl.String})
    usable = looks.drop_nulls().drop_nans().filter(pl.min_horizontal("count_c", "count_t") > 0)
    keys = ("experiment_id", "variant_id", "metric_id")
    outcomes, stops, peeked, max_difference = Counter(), [], 0, 0.0
    for series in usable.sort("time_since_start").partition_by(keys):
        pairs = [
            [
                stats.Summary(*(look[f"{x}_{arm}"] for x in ("count", "mean", "variance")))
                for arm in "ct"
            ]
            for look in series.iter_rows(named=True)
        ]
        tau = TAU * pairs[0][0].mean
        fixed = [(stats.compare(*pair).p_value or 1) < LEVEL for pair in pairs]
        valid = [(stats.always_valid_test(*pair, tau=tau).p_value or 1) < LEVEL for pair in pairs]
        outcomes[fixed[-1], any(valid)] += 1
        peeked += any(fixed)
        if fixed[-1] and any(valid):
            stops.append(pairs[valid.index(True)][0].n / pairs[-1][0].n)
        moments = [x for arm in pairs[-1] for x in (arm.mean, arm.variance**0.5, arm.n)]
        expected = ttest_ind_from_stats(*moments, equal_var=False).pvalue
        max_difference = max(
            max_difference, abs(stats.compare(*pairs[-1], test="welch").p_value - expected)
        )

    print(
        f"\nASOS: {usable['experiment_id'].n_unique()} of {looks['experiment_id'].n_unique()} "
        f"experiments, {outcomes.total()} of {looks.n_unique(keys)} series of a variant and a "
        f"metric, {usable.height:,} of {looks.height:,} looks. The rest lack variances or units.\n"
    )
    print("| Fixed test at the last look | Always-valid: ever significant | Never |\n|---|--:|--:|")
    for is_significant, name in (True, "Significant"), (False, "Not significant"):
        print(f"| {name} | {outcomes[is_significant, True]} | {outcomes[is_significant, False]} |")
    print(f"\nWhere both agree, the median stop is at {statistics.median(stops):.0%} of the units.")
    print(f"The fixed test, read at every look, is significant at some time in {peeked} series.")
    print(f"The largest gap to scipy's Welch p-value is {max_difference:.1g}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("upworthy")
    parser.add_argument("asos")
    arguments = parser.parse_args()
    analyze_upworthy(arguments.upworthy)
    analyze_asos(arguments.asos)
