"""The parts of an experiment's state in words, for the terminal and the Markdown record alike."""

from collections.abc import Sequence
from functools import partial

from service.cli.remote import Document
from service.cli.rendering.report_text import format_figure, select_time_unit

ARM_HEADERS = ("arm", "role", "trials", "successes", "mean", "P(best)", "traffic")
HISTORY_HEADERS = ("when", "round", "step")


def format_status(state: Document) -> str:
    if state["concluded_arm"]:
        conclusion = next(step for step in state["history"][::-1] if step["step"] == "conclude")
        if previous := conclusion["detail"].get("rolled_back"):
            return f"concluded with {state['concluded_arm']}, rolled back from {previous}"
        return f"concluded with {state['concluded_arm']}"
    return f"{state['phase']}{', paused' * state['paused']}"


def get_leader(state: Document) -> Document | None:
    """Return the arm that `state` names as its leader, if any."""
    return next((arm for arm in state["arms"] if arm["name"] == state["leader"]), None)


def is_explored(state: Document) -> bool:
    """Return False if the round of `state` is a plain test, or was frozen before any trial."""
    return not state["plan"] or any(arm["trials"] for arm in state["arms"])


def format_arm_table(
    state: Document, arms: Sequence[Document]
) -> tuple[Sequence[str], list[list[str | None]]]:
    """Return the headers and rows for `arms`, with explore's columns only if `state` explored."""
    rows = [format_arm_row(state, arm) for arm in arms]
    if is_explored(state):
        names = [name for name in state["arms"][0]["metrics"] if name != state["optimize"]]
        for row, arm in zip(rows, arms, strict=True):
            row += [_format_mean(state, name, arm["metrics"][name]["mean"]) for name in names]
        return (*ARM_HEADERS, *names), rows
    return (*ARM_HEADERS[:2], ARM_HEADERS[-1]), [[*row[:2], row[-1]] for row in rows]


def format_regret(state: Document) -> str | None:
    if not any(arm["trials"] for arm in state["arms"]):
        return None
    is_rate = _is_rate(state, state["optimize"])
    format_amount = "{:,.1f}".format if is_rate else partial(format_figure, digits=3)
    unit = "successes" if is_rate else f"of {state['optimize']}"
    total = f"{format_amount(state['regret'])} {unit}, expected"
    if state["phase"] != "explore":
        return total
    return f"{total}; now {format_amount(1000 * state['regret_per_trial'])} per 1,000 trials"


def format_arm_row(state: Document, arm: Document) -> list[str | None]:
    name, tested = arm["name"], state["plan"]["weights"] if state["plan"] else ()
    is_control = name in (state["control"], *(state["control_slate"] or ()))
    role = "control" if is_control else "tested" if name in tested else ""
    return [
        name,
        role if arm["active"] else "suspended" if arm["suspended"] else "retired",
        f"{arm['trials']:,}",
        f"{arm['successes']:,}",
        _format_mean(state, state["optimize"], arm["posterior_mean"]) if arm["trials"] else None,
        f"{arm['p_best']:.1%}",
        f"{arm['weight']:.1%}",
    ]


def _is_rate(state: Document, metric: str) -> bool:
    return any((each["name"], each["kind"]) == (metric, "binary") for each in state["metrics"])


def _format_mean(state: Document, metric: str, mean: float | None) -> str | None:
    return f"{mean:.2%}" if mean is not None and _is_rate(state, metric) else format_figure(mean)


def describe_settings(state: Document) -> list[tuple[str, str]]:
    """The definition's fields that are worth a line."""
    low, high = state["traffic"]
    facts = [("Metrics", ", ".join(_format_metric(m, state["optimize"]) for m in state["metrics"]))]
    if (low, high) != (0, 1) or state["surface"] != state["name"]:
        facts.append(("Traffic", f"{low:g} to {high:g} of the surface {state['surface']}"))
    if state["segments"]:
        facts.append(("Segments", ", ".join(state["segments"])))
    if state["personalize_by"]:
        facts.append(("Personalised by", ", ".join(state["personalize_by"])))
    if state["control"] in state["policies"]:
        facts.append(("Control", state["control"]))
    elif state["control_slate"]:
        facts.append(("Control slate", format_list(state["control_slate"], state["slate_size"])))
    if state["holdout_share"]:
        facts.append(("Holdout", f"{100 * state['holdout_share']:.4g}% of units"))
    if state["warm_start"]:
        trial_count = sum(counts["trials"] for counts in state["warm_start"].values())
        facts.append(("Warm start", f"{trial_count:,} trials of {len(state['warm_start']):,} arms"))
    if state["window_seconds"]:
        facts.append(("Window", format_duration(state["window_seconds"])))
    if state["phase"] == "explore" and state["uniform_share"]:
        facts.append(("Uniform", f"{100 * state['uniform_share']:.4g}% of trials, spread evenly"))
    if state["half_life_seconds"]:
        facts.append(("Half-life", format_duration(state["half_life_seconds"])))
    if overrides := state["overrides"]:
        facts.append(
            ("Overrides", format_list([f"{unit}={arm}" for unit, arm in overrides.items()]))
        )
    if state["auto_freeze_reason"]:
        facts.append(("Auto-freeze", state["auto_freeze_reason"]))
    return facts


def describe_plan(plan: Document) -> list[tuple[str, str]]:
    needed = plan["required_units"]
    split = (f"{arm} {share:.1%} ({needed[arm]:,} units)" for arm, share in plan["weights"].items())
    basis = ""
    if plan["baseline"] is not None:
        basis = f" on a baseline of {format_figure(plan['baseline'])}"
    elif plan["variance"] is not None:
        basis = f" at a variance of {format_figure(plan['variance'])}"
    burn_in = f", with a burn-in of {format_duration(plan['burn_in_seconds'])}"
    return [
        ("Split", ", ".join(split)),
        ("Detects", f"{plan['mde']:g}{basis}; worth shipping from {plan['practical_effect']:g}"),
        ("Design", "{design}, significance {significance:g}, power {power:g}".format_map(plan)),
        (
            "Duration",
            f"at least {format_duration(plan['min_duration_seconds'])}"
            + burn_in * bool(plan["burn_in_seconds"]),
        ),
    ]


def format_history_row(step: Document) -> list[str]:
    details = [_format_detail(key, value) for key, value in step["detail"].items() if value]
    name = "roll back" if step["detail"].get("rolled_back") else step["step"]
    text = name + f" ({'; '.join(details)})" * bool(details)
    return [format_timestamp(step["at"]), str(step["round"]), text]


def format_timestamp(stamp: str) -> str:
    """The server writes every time in UTC."""
    return f"{stamp[:10]} {stamp[11:19]} UTC"


def format_duration(seconds: float) -> str:
    unit, length = select_time_unit(seconds)
    return f"{seconds / length:.4g} {unit}{'s' * (seconds != length)}"


def format_list(items: Sequence[object], most: int = 10) -> str:
    more = f" and {len(items) - most:,} more" * (len(items) > most)
    return ", ".join(map(str, items[:most])) + more


def _format_detail(key: str, value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(_format_detail(f"{field} {key}", each) for field, each in value.items())
    return (
        key
        if value is True
        else f"{key}: {format_list(value) if isinstance(value, list) else value}"
    )


def _format_metric(metric: Document, optimize: str | None) -> str:
    window = metric["window_seconds"] and f"window {format_duration(metric['window_seconds'])}"
    traits = (metric["role"], metric["name"] == optimize and "optimised", window)
    return f"{metric['name']} ({', '.join(filter(None, traits))})"
