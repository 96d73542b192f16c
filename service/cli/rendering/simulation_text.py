"""Prints and writes the result of `pullarm simulate`."""

import csv
from pathlib import Path
from typing import TYPE_CHECKING

from service.cli.rendering.output import console, print_table

if TYPE_CHECKING:
    from simulations import Simulation

_MAX_PRINTED_ARMS = 12


def print_simulation(result: Simulation) -> None:
    """Print the regret and the traffic of each policy in `result`."""
    sets = f" over {result.arm_sets:,} arm sets" if result.arm_sets > 1 else ""
    console.print(
        f"{result.runs:,} run{'s' * (result.runs > 1)} of {result.horizon:,} steps{sets}, "
        f"with feedback in batches of {result.batch_size:,}\n"
    )
    print_table(
        ["Policy", "Regret", "s.e.", "5%", "Median", "95%", "Of even split", "Ends on best"],
        (
            [
                name,
                f"{outcome.regret_mean:,.1f}",
                None if outcome.regret_se is None else f"{outcome.regret_se:,.2f}",
                *(f"{outcome.regret_percentiles[key]:,.1f}" for key in ("p5", "p50", "p95")),
                None if (share := outcome.share_of_even_split) is None else f"{share:.1%}",
                f"{outcome.best_arm_share:.1%}",
            ]
            for name, outcome in result.policies.items()
        ),
    )
    outcomes = list(result.policies.values())
    arms = list(outcomes[0].trials)
    if len(arms) > _MAX_PRINTED_ARMS:
        arms = sorted(arms, key=lambda arm: -outcomes[0].trials[arm])[:_MAX_PRINTED_ARMS]
    console.print()
    print_table(
        ["Traffic by arm" if result.arm_sets == 1 else "Traffic by rank", *result.policies],
        ([arm, *(f"{each.trials[arm] / result.horizon:.1%}" for each in outcomes)] for arm in arms),
    )
    if hidden := len(outcomes[0].trials) - len(arms):
        console.print(f"and {hidden:,} more, in --json and --csv")
    unit = "value" if result.is_valued else "number of successes"
    console.print(f"\nRegret is the gap in expected {unit} to always serving the best arm.")
    if result.lai_robbins is not None:
        console.print(
            f"Lai-Robbins bound: {result.lai_robbins:,.1f}. It is asymptotic, and "
            "a run of finite length can come in under it."
        )


def write_simulation_csv(result: Simulation, path: Path) -> None:
    """Write a row for each policy and checkpoint of `result` to `path`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, next(result.iterate_rows()))
        writer.writeheader()
        writer.writerows(result.iterate_rows())
