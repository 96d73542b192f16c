"""Compares the server's policy with the textbook's in one world, as rows of a Markdown table."""

import math

from simulations import Textbook, Thompson, simulate

HORIZON = 200_000
BATCH_COUNT = 48
HEADER = "| World | `thompson` | `textbook` | Ratio | Ends on best |\n|---|--:|--:|--:|--:|"


def format_ratio(numerator, denominator):
    """Format the ratio of two outcomes' regrets. The standard error treats them as independent."""
    ratio = numerator.regret_mean / denominator.regret_mean
    error = math.hypot(*(each.regret_se / each.regret_mean for each in (numerator, denominator)))
    return f"{ratio:.2f} ± {ratio * error:.3f}"


def compare_policies(world, runs, *, uniform_share, horizon=HORIZON, seed=0):
    """Return the outcomes of `Thompson` and `Textbook` over `runs` runs in `world`."""
    policies = {"thompson": Thompson(uniform_share), "textbook": Textbook(uniform_share)}
    batch_size = math.ceil(horizon / BATCH_COUNT)
    options = {"horizon": horizon, "runs": runs, "batch_size": batch_size, "seed": seed}
    return simulate(world, policies, **options, workers=1).policies.values()


def print_comparison(name, world, runs, **options):
    """Print the row `name` for `compare_policies`, and return its ratio."""
    thompson, textbook = compare_policies(world, runs, **options)
    print(
        f"| {name} | {thompson.regret_mean:,.5g} | {textbook.regret_mean:,.5g} "
        f"| {format_ratio(thompson, textbook)} "
        f"| {thompson.best_arm_share:.0%}, {textbook.best_arm_share:.0%} |",
        flush=True,
    )
    return thompson.regret_mean / textbook.regret_mean
