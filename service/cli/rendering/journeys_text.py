"""The result of `pullarm simulate --confirm`, as tables."""

from service.cli.rendering.output import console, print_table
from simulations.journeys import Journeys

_LABELS = {
    "explore-confirm": "Explore, then confirm",
    "abn": "Plain A/B/n test",
    "bandit": "Bandit alone",
    "bandit-tested": "Bandit, its data tested once",
    "bandit-peeked": "Bandit, tested after each batch",
}


def print_journeys(journeys: Journeys) -> None:
    console.print(
        f"{journeys.runs:,} journeys: {journeys.horizon:,} steps of explore, then a "
        f"{journeys.design} test with an mde of {journeys.mde:g}\n"
    )
    records = [(_LABELS[name], record) for name, record in journeys.approaches.items()]
    print_table(
        ["Decision", "Units", "Regret", "Then per 1,000", "Ships", "Wrongly", "Misses"],
        (
            [
                label,
                f"{record.units_mean:,.0f}",
                f"{record.regret_mean:,.1f}",
                f"{1_000 * record.regret_per_unit_after:,.2f}",
                *map(_format_share, (record.ships, record.wrong_ships, record.missed_winners)),
            ]
            for label, record in records
        ),
    )
    console.print()
    print_table(
        ["Reported effect", "Runs", "Bias", "Bias if shipped", "Interval holds the truth"],
        (
            [
                label,
                f"{record.reported:,}",
                *(
                    None if b is None else f"{b:+z.5f}"
                    for b in (record.bias, record.bias_of_shipped)
                ),
                _format_share(record.coverage),
            ]
            for label, record in records
        ),
    )
    console.print(
        "\nUnits and regret run until the decision. Then per 1,000 is the regret of the arm kept."
        "\nA wrong ship is no better than control. A miss ships no arm that gains "
        f"{journeys.practical_effect:g}, though there is one."
    )


def _format_share(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"
