"""Prints the result of `pullarm replay`."""

from collections import Counter
from typing import TYPE_CHECKING

from service.cli.rendering.output import console, print_table, sanitize_text

if TYPE_CHECKING:
    from simulations.decisions import Decisions
    from simulations.estimators import Estimate
    from simulations.replay import Evaluation, Replay

_MAX_POLICIES = 24
_MAX_GROUP_ARMS = 3


def print_replay(result: Replay, log: Decisions) -> None:
    """Print the estimates in `result`, which was computed from `log`."""
    from simulations.decisions import POSITION

    policies, arm_count = list(result.policies.items()), len(log.arms)
    if len(policies) > _MAX_POLICIES:
        by_arm = sorted(policies[-arm_count:], key=lambda item: -item[1].effective_sample_size)
        policies = (policies[:-arm_count] + by_arm)[:_MAX_POLICIES]
    noun = "slate item" if POSITION in log.attributes else "decision"
    units = "" if log.unit is None else f" of {log.unit.max() + 1:,} units"
    console.print(
        f"Mean reward per {noun} over {result.decisions:,} {noun}s{units}, "
        f"with {result.confidence * 100:g}% intervals\n"
    )
    rows = [
        [
            name,
            *map(_format_estimate, (each.ips, each.snips, each.rejection)),
            f"{each.effective_sample_size:,.0f}",
        ]
        for name, each in policies
        if each.supported
    ]
    if rows:
        print_table(
            ["Policy", "Inverse propensity", "Self-normalised", "Rejection", "Effective n"], rows
        )
    if unsupported := [[name, each.reason] for name, each in policies if not each.supported]:
        console.print(end="\n" if rows else "")
        print_table(["No answer for", "Because"], unsupported, text_column_count=2)
    hidden = Counter(each.supported for each in result.policies.values())
    hidden.subtract(each.supported for _, each in policies)
    if hidden.total():
        console.print(
            f"\n--json has {hidden.total():,} more arms, {hidden[True]:,} with an answer."
        )
    for name, groups in result.by.items():
        console.print()
        print_table(
            [f"By {name}", "Policy", "Self-normalised", "Effective n"],
            (row for group in groups.items() for row in _list_group_rows(*group, log.goal)),
            text_column_count=2,
        )
    for note in result.notes:
        console.print(sanitize_text(f"\n{note}"))


def _list_group_rows(
    label: str, policies: dict[str, Evaluation], goal: str
) -> list[list[str | None]]:
    """Return rows for the supported `policies`, but only for the best few single arms."""
    sign = -1 if goal == "higher" else 1
    values = {
        name: each.snips.value for name, each in policies.items() if each.supported and each.snips
    }
    arms = sorted(
        (name for name in values if name.startswith("always ")),
        key=lambda name: sign * values[name],
    )
    names = [name for name in values if not name.startswith("always ")] + arms[:_MAX_GROUP_ARMS]
    rows: list[list[str | None]] = [
        [
            label,
            name,
            _format_estimate(policies[name].snips),
            f"{policies[name].effective_sample_size:,.0f}",
        ]
        for name in names
    ]
    return rows or [[label, "too little data", None, None]]


def _format_estimate(estimate: Estimate | None) -> str | None:
    if estimate is None:
        return None
    spec = "#.3g" if abs(estimate.value) < 10 else ",.1f"
    interval = f" ({estimate.ci[0]:{spec}} to {estimate.ci[1]:{spec}})" if estimate.ci else ""
    return f"{estimate.value:{spec}}{interval}"
