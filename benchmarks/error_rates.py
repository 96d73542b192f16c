"""False positives, coverage and power of `bandit.stats` on simulated experiments.

    python benchmarks/error_rates.py [tests] [choice] [peeking] [planning]

Each figure is a share of runs, with its standard error.
"""

import argparse
import math

import numpy as np
from scipy import stats as scipy_stats

from bandit import stats
from bandit.stats.differences import estimate_always_valid_difference, estimate_difference
from bandit.stats.summary import Summaries

LEVEL = 0.05
RUNS = 40_000  # where a run is drawn as counts or moments
SLOW_RUNS = 4_000  # where each run is a call
MEAN_SPEND = math.exp(1.5**2 / 2)  # a buyer's mean


def format_share(flags):
    mean = np.mean(flags)
    return f"{100 * mean:.2f}% ± {100 * math.sqrt(mean * (1 - mean) / len(flags)):.2f}"


def print_header(*names):
    print(f"\n| {' | '.join(names)} |\n|---|{'--:|' * (len(names) - 1)}")


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def draw_rates(rng, n, rate, runs=RUNS):
    mean = rng.binomial(n, rate, runs) / n
    return Summaries(np.full(runs, float(n)), mean, mean * (1 - mean) * n / (n - 1))


def draw_normals(rng, n, mean, sd, runs=RUNS):
    variance = sd**2 * rng.chisquare(n - 1, runs) / (n - 1)
    return Summaries(np.full(runs, float(n)), rng.normal(mean, sd / math.sqrt(n), runs), variance)


def draw_revenue(rng, n, rate, runs, looks=1):
    """Return summaries as [look, run]. Each look adds `n` units, of which `rate` buy.

    A purchase is lognormal with sigma 1.5.
    """
    buyers = rng.binomial(n, rate, looks * runs)
    buyer_cell, spend = (
        np.repeat(np.arange(looks * runs), buyers),
        rng.lognormal(0, 1.5, buyers.sum()),
    )
    total, squares = (
        np.bincount(buyer_cell, spend**power, looks * runs).reshape(looks, runs).cumsum(axis=0)
        for power in (1, 2)
    )
    return summarize_running(n, total, squares)


def summarize_running(n, total, squares):
    units = np.broadcast_to(n * np.arange(1.0, len(total) + 1)[:, None], total.shape)
    return Summaries(units, total / units, np.maximum(squares - total**2 / units, 0) / (units - 1))


def contains_value(estimate, true_effect):
    low, high = estimate.compute_interval(LEVEL)
    return ((low <= true_effect) & (true_effect <= high)).ravel()


def run_repeatedly(name, call, true_effect):
    """Print the error rates of `call(effect)`, which runs one experiment."""
    false_positives = [(call(0).p_value or 1) < LEVEL for _ in range(SLOW_RUNS)]
    if true_effect is None:
        return print_row(name, format_share(false_positives), "")
    intervals = [call(true_effect).ci for _ in range(SLOW_RUNS)]
    return print_row(
        name,
        format_share(false_positives),
        format_share([low <= true_effect <= high for low, high in intervals]),
    )


def measure_tests(rng):
    print_header("Test and data", "False positives", "Coverage")
    for name, test, n, rate in [
        ("`z` and `chi-square`: 5% of 5,000", "z", 5_000, 0.05),
        ("`fisher`: 5% of 100", "fisher", 100, 0.05),
    ]:
        null, alternative = (
            estimate_difference(
                draw_rates(rng, n, rate), draw_rates(rng, n, lift * rate), binary=True, test=test
            )
            for lift in (1, 1.5)
        )
        print_row(
            name,
            format_share(null.compute_p_value() < LEVEL),
            format_share(contains_value(alternative, rate / 2)),
        )
    for name, test, n, sd in [
        ("`student`: 10 against 30", "student", 30, 1),
        ("`welch`: 10 against 30 with 3 times the sd", "welch", 30, 3),
    ]:
        null, alternative = (
            estimate_difference(
                draw_normals(rng, 10, 0, 1),
                draw_normals(rng, n, shift, sd),
                binary=False,
                test=test,
            )
            for shift in (0, 1)
        )
        print_row(
            name,
            format_share(null.compute_p_value() < LEVEL),
            format_share(contains_value(alternative, 1)),
        )

    def draw_normal(shift, n=100):
        return rng.normal(0, 1, n), rng.normal(shift, 1, n)

    def draw_clicks(shift):
        views = 1 + rng.poisson(rng.lognormal(1, 1, 1_000))
        return rng.binomial(views, rng.beta(2, 18, 1_000) + shift), views

    def draw_clusters(shift, count):
        ids = np.repeat(np.arange(count), 1 + rng.poisson(rng.lognormal(2, 1, count)))
        return rng.normal(shift, 0.5, count)[ids] + rng.normal(size=len(ids)), ids

    def draw_covariates(shift):
        before = rng.normal(size=200)
        return before + rng.normal(shift, 1, 200), np.where(rng.random(200) < 0.2, np.nan, before)

    run_repeatedly(
        "`z_test`: 5 a side", lambda e: stats.z_test(*draw_normal(e, 5), variances=(1, 1)), 1
    )
    run_repeatedly(
        "`mann_whitney_test`: 100 a side", lambda e: stats.mann_whitney_test(*draw_normal(e)), 0.5
    )
    run_repeatedly("`ks_test`: 100 a side", lambda e: stats.ks_test(*draw_normal(e)), None)
    cdf = scipy_stats.norm.cdf
    run_repeatedly(
        "`ks_one_sample`: 100", lambda e: stats.ks_one_sample(draw_normal(e)[1], cdf), None
    )
    run_repeatedly(
        "`chi_square_test`: 3 by 4, 200 a row",
        lambda _: stats.chi_square_test(rng.multinomial(200, [0.1, 0.2, 0.3, 0.4], 3)),
        None,
    )
    for test in stats.non_inferiority_test, stats.equivalence_test:
        name = f"`{test.__name__}`: on the margin"
        run_repeatedly(name, lambda _, test=test: test(*draw_normal(-0.6), margin=0.6), None)
    run_repeatedly(
        "`interaction_test`: 100 a cell",
        lambda e: stats.interaction_test(draw_normal(0), draw_normal(e)),
        1,
    )
    run_repeatedly(
        "`ratio_test`: 1,000 units a side",
        lambda e: stats.ratio_test(draw_clicks(0), draw_clicks(e)),
        0.02,
    )
    run_repeatedly(
        "`cuped_test`: 200 a side",
        lambda e: stats.cuped_test(draw_covariates(0), draw_covariates(e)),
        1,
    )
    for count in 20, 200:
        run_repeatedly(
            f"`cluster_test`: {count} unequal clusters a side",
            lambda e, count=count: stats.cluster_test(
                draw_clusters(0, count), draw_clusters(e, count)
            ),
            0.2,
        )
    run_repeatedly(
        "For contrast, `compare` on the units of 200",
        lambda e: stats.compare(draw_clusters(0, 200)[0], draw_clusters(e, 200)[0]),
        None,
    )
    control = draw_rates(rng, 5_000, 0.05)
    arms = [
        estimate_difference(control, draw_rates(rng, 5_000, 0.05), binary=True) for _ in range(10)
    ]
    families = np.array([arm.compute_p_value() for arm in arms]).T
    for correction in "holm", "bonferroni", "benjamini-hochberg", "none":
        false_positives = [min(stats.adjust(family, correction)) < LEVEL for family in families]
        print_row(
            f"`adjust` with `{correction}`: any of 10 arms", format_share(false_positives), ""
        )


def measure_test_choice(rng):
    print_header("Data, 50,000 units", "Split", "False positives", "Welch's alone", "Coverage")
    for rate, is_heavy_tailed in (0.05, False), (0.001, False), (0.05, True), (0.001, True):
        for first, second in (25_000, 25_000), (45_000, 5_000):
            arms = (first, rate), (second, rate), (second, 1.2 * rate)
            if is_heavy_tailed:
                runs = RUNS // 4 if rate > 0.01 else RUNS
                *pair, better = (draw_revenue(rng, *arm, runs)[0] for arm in arms)
            else:
                *pair, better = (draw_rates(rng, *arm) for arm in arms)
            alternative = estimate_difference(pair[0], better, binary=not is_heavy_tailed)
            covered = format_share(
                contains_value(alternative, 0.2 * rate * (MEAN_SPEND if is_heavy_tailed else 1))
            )
            false_positive_shares = [
                format_share(
                    estimate_difference(
                        *pair, binary=not is_heavy_tailed, test=test
                    ).compute_p_value()
                    < LEVEL
                )
                for test in ("auto", "welch")
            ]
            name = (
                f"{rate:.1%} buy, heavy-tailed revenue"
                if is_heavy_tailed
                else f"A rate of {rate:.1%}"
            )
            print_row(name, f"{first // 500}/{second // 500}", *false_positive_shares, covered)


def measure_peeking(rng):
    looks, runs, batch = 1_000, 4_000, 500
    print_header(
        "Data, 1,000 looks", "Split", "Ever significant", "Ever as a gain", "Always covered"
    )

    def draw_sample(kind, n, level):
        if kind == "revenue":
            return draw_revenue(rng, n, level, batch, looks)
        if kind == "rate":
            total = rng.binomial(n, level, (looks, batch)).cumsum(axis=0)
            return summarize_running(n, total, total)
        means = rng.normal(level, 1 / math.sqrt(n), (looks, batch))
        squares = rng.chisquare(n - 1, (looks, batch)) + n * means**2
        return summarize_running(n, n * means.cumsum(axis=0), squares.cumsum(axis=0))

    for name, kind, sizes, level, tau in [
        ("Normal", "normal", (2, 2), 0, 0.1),
        ("A rate of 5%", "rate", (50, 50), 0.05, 0.005),
        ("A rate of 0.1%", "rate", (900, 100), 0.001, 0.0005),
        ("5% buy, heavy-tailed revenue", "revenue", (200, 200), 0.05, 0.005),
        ("0.1% buy, heavy-tailed revenue", "revenue", (900, 100), 0.001, 0.002),
    ]:
        false_positives, gains, covered = [], [], []
        for _ in range(runs // batch):
            control = draw_sample(kind, sizes[0], level)
            options = {"binary": kind == "rate", "tau": tau}
            null = estimate_always_valid_difference(
                control, draw_sample(kind, sizes[1], level), **options
            )
            significant = null.compute_p_value() < LEVEL
            false_positives += list(significant.any(axis=0))
            gains += list((significant & (null.effect > 0)).any(axis=0))
            true_effect = tau * (MEAN_SPEND if kind == "revenue" else 1)
            alternative = estimate_always_valid_difference(
                control, draw_sample(kind, sizes[1], level + tau), **options
            )
            covered += list(~(alternative.compute_p_value(null=true_effect) < LEVEL).any(axis=0))
        split = "/".join(str(100 * n // sum(sizes)) for n in sizes)
        print_row(
            name, split, format_share(false_positives), format_share(gains), format_share(covered)
        )

    print_header("Looks at a fixed-sample z test", "Ever significant", "Armitage et al.")
    for looks, published in (2, 0.083), (5, 0.142), (10, 0.193), (100, 0.374):
        z = rng.normal(size=(RUNS, looks)).cumsum(axis=1) / np.sqrt(np.arange(1, looks + 1))
        print_row(str(looks), format_share((np.abs(z) > 1.959964).any(axis=1)), f"{published:.1%}")


def measure_planning(rng):
    print_header("Plan for 80% power", "Units", "Power")
    for name, design, effect in [
        ("5% to 5.5%", stats.Design(baseline=0.05), 0.005),
        ("5% to 6%, 90/10", stats.Design(baseline=0.05, weights=(9, 1)), 0.01),
        ("0.1% to 0.15%", stats.Design(baseline=0.001), 0.0005),
        ("0.1% to 0.15%, 90/10", stats.Design(baseline=0.001, weights=(9, 1)), 0.0005),
        ("A mean, 0.5 sd", stats.Design(variance=1), 0.5),
        ("A mean, 0.1 sd, 90/10", stats.Design(variance=1, weights=(9, 1)), 0.1),
    ]:
        first, second = design.units(design.sample_size(effect))
        if design.variance:
            pair = draw_normals(rng, first, 0, 1), draw_normals(rng, second, effect, 1)
        else:
            pair = (
                draw_rates(rng, first, design.baseline),
                draw_rates(rng, second, design.baseline + effect),
            )
        p_values = estimate_difference(*pair, binary=not design.variance).compute_p_value()
        print_row(name, f"{first:,} and {second:,}", format_share(p_values < LEVEL))

    print_header("CUPED, correlation", "Its square", "Saving reported", "Saving over runs", "Power")
    for correlation in 0.3, 0.6, 0.9:
        design = stats.Design(variance=1, variance_reduction=correlation**2)
        n = design.units(design.sample_size(0.1))[0]
        plain, results = [], []
        for _ in range(SLOW_RUNS):
            before = rng.normal(size=(2, n))
            noise = rng.normal([[0], [0.1]], math.sqrt(1 - correlation**2), (2, n))
            values = correlation * before + noise
            plain.append(values[1].mean() - values[0].mean())
            results.append(stats.cuped_test(*zip(values, before, strict=True)))
        reported = np.mean([each.variance_reduction for each in results])
        observed = 1 - np.var([each.effect for each in results]) / np.var(plain)
        power = format_share([each.p_value < LEVEL for each in results])
        print_row(
            str(correlation),
            f"{correlation**2:.3f}",
            f"{reported:.3f}",
            f"{observed:.3f}",
            power,
        )


if __name__ == "__main__":
    parts = {
        "tests": measure_tests,
        "choice": measure_test_choice,
        "peeking": measure_peeking,
        "planning": measure_planning,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for name in parser.parse_args().parts:
        parts[name](np.random.default_rng(0))
