"""Checks on the inputs of a report."""

from typing import get_args

import numpy as np

from bandit.analysis.aggregates import Aggregates, Rules
from bandit.analysis.comparisons import Samples
from bandit.analysis.metric_analysis import RANK_TESTS, AnalysisContext, Test
from bandit.errors import InvalidInput
from bandit.metric import require_one_primary
from bandit.stats.estimate import require_level
from bandit.stats.summary import require_positive
from bandit.validation import format_choices


def validate_rules(aggregates: Aggregates, rules: Rules) -> None:
    """Raise `InvalidInput` unless `rules` are valid and `aggregates` has what they name."""
    arms = aggregates.arms
    require_level(rules.significance, rules.alternative)
    if rules.control not in arms:
        raise InvalidInput(
            f"no arm is named {rules.control!r} ({format_choices(arms)})", field="control"
        )
    if len(arms) < 2:
        raise InvalidInput(f"there is no arm to compare with {rules.control!r}", field="arms")
    weights = rules.weights
    if weights and (set(weights) != set(arms) or not all(0 < w < np.inf for w in weights.values())):
        raise InvalidInput(
            f"give each arm a positive weight ({format_choices(arms)}), got {weights!r:.200}",
            field="weights",
        )
    require_one_primary(rules.metrics)
    for metric in rules.metrics:
        if metric.name not in aggregates.metrics:
            known = format_choices(aggregates.metrics)
            raise InvalidInput(f"there is no data on {metric.name!r} ({known})", field="metrics")
    if rules.mde is not None:
        require_positive(rules.mde, "mde")
    if rules.practical_effect is not None and not 0 <= rules.practical_effect < np.inf:
        message = f"practical_effect must be 0 or more, got {rules.practical_effect:g}"
        raise InvalidInput(message, field="practical_effect")


def validate_test(context: AnalysisContext, samples: Samples | None) -> None:
    """Raise `InvalidInput` unless the test that `context` names can be run, given `samples`."""
    test = context.test
    if test not in get_args(Test):
        raise InvalidInput(
            f"no test is named {test!r} ({format_choices(get_args(Test))})", field="test"
        )
    if test == "auto":
        return
    if context.always_valid:
        message = f"always-valid figures come only from the mixture test, got {test!r}"
        raise InvalidInput(message, field="test")
    by_rank = test in RANK_TESTS
    if not any(analysis.test_applies for analysis in context.analyses):
        value = "value" if by_rank else "0 or 1"
        raise InvalidInput(
            f"the {test} test needs a metric with one {value} for each unit, and no clusters",
            field="test",
        )
    if by_rank and samples is None:
        raise InvalidInput(f"the {test} test needs each unit's value", field="test")
