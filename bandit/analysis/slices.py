"""The primary metric's effect within some of the data, in the report's terms."""

from dataclasses import replace
from typing import Any

import numpy as np

from bandit.analysis.metric_analysis import AnalysisContext
from bandit.stats.estimate import Difference
from bandit.stats.result import build_results
from bandit.stats.summary import Floats, to_finite

SliceFields = list[list[dict[str, Any]]]  # [challenger][group]


def build_slice_fields(
    context: AnalysisContext, estimate: Difference, units: Floats, means: Floats, *extra_fields: str
) -> SliceFields:
    """Return the fields of a `Slice` as [challenger][group], from arrays of [1, group, arm].

    `extra_fields` names more fields to copy from each `Result`.
    """
    rules, (control,) = context.rules, context.control
    baseline = replace(estimate.baseline, mean=means[..., context.control])
    results = build_results(estimate, rules.significance, rules.alternative, baseline)
    counts = np.rint(units[0]).astype(int).tolist()
    levels = [[to_finite(mean) for mean in group] for group in means[0].tolist()]
    return [
        [
            {
                "n": counts[group][arm],
                "n_control": counts[group][control],
                "mean": levels[group][arm],
                "mean_control": levels[group][control],
                "effect": result.effect,
                "ci": result.ci,
                "relative_effect": result.relative_effect,
                "p_value": result.p_value,
                "reason": result.reason,
                **{name: getattr(result, name) for name in extra_fields},
            }
            for group, result in enumerate(results[index :: len(context.challengers)])
        ]
        for index, arm in enumerate(context.challengers)
    ]
