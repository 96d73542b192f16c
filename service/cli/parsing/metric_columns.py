"""Combine the options that each give one setting of a metric."""

from typing import Any

from bandit.analysis.files import MetricColumn
from bandit.errors import InvalidInput
from bandit.tables import find_name, normalize_name


def build_metric_columns(names: list[str], **settings: dict[str, Any]) -> list[MetricColumn]:
    """Return the metrics `names` and any guardrails. `settings` has each field by metric."""
    fields: dict[str, dict[str, Any]] = {name: {} for name in names}
    for field, values in settings.items():
        for name, value in values.items():
            is_new = normalize_name(name) not in map(normalize_name, fields)
            if is_new and field in ("margin", "limit"):
                fields[name] = {}
            if fields[find_name(name, list(fields), "metric")].setdefault(field, value) != value:
                raise InvalidInput(f"{name!r} is given more than one {field}")
    return [MetricColumn(name, **given) for name, given in fields.items()]


def assign_choices(**choices: list[str] | None) -> dict[str, str]:
    """Return each metric's choice, from two exclusive `choices` that each list their metrics."""
    first, second = ({normalize_name(name) for name in names or ()} for names in choices.values())
    if both := first & second:
        raise InvalidInput(f"{min(both)!r} cannot be both {' and '.join(choices)}")
    return {name: choice for choice, names in choices.items() for name in names or ()}
