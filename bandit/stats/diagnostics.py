"""Whether an effect holds across segments, over time, and beside another experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bandit.errors import InvalidInput
from bandit.stats.differences import estimate_difference
from bandit.stats.estimate import Difference, Estimate
from bandit.stats.heterogeneity import (
    compute_heterogeneity_p_value,
    compute_stratified_effect,
    detect_simpson_reversal,
    estimate_contrast,
    find_second_half_start,
)
from bandit.stats.multiplicity import Correction, adjust
from bandit.stats.result import Result, build_results
from bandit.stats.summary import Sample, Summaries, Summary, ignore_float_errors, to_finite
from bandit.stats.two_samples import compare

Pair = tuple[Sample, Sample]  # control and treatment


@dataclass(frozen=True)
class SegmentEffects:
    overall: Result
    effects: dict[str, Result]
    p_adjusted: dict[str, float | None]
    heterogeneity_p_value: float | None  # that the effect is the same in every segment
    stratified_effect: float | None  # had both arms held the same mix of segments
    simpson_reversal: bool


@dataclass(frozen=True)
class EffectOverTime:
    overall: Result
    effects: tuple[Result, ...]
    steady_state: Result  # from `steady_from` on
    steady_from: int
    change: Result  # the steady state's effect minus the effect before it


def segment_effects(
    segments: Mapping[str, Pair], *, significance: float = 0.05, correction: Correction = "holm"
) -> SegmentEffects:
    """The effect in each of some segments that share no unit, and whether they agree."""
    pairs = _summarize_pairs(list(segments.values()))
    estimate = _estimate_differences(pairs)
    effects = build_results(estimate, significance)
    overall = compare(*_merge_pairs(pairs), significance=significance)
    p_adjusted = adjust([each.p_value for each in effects], correction)
    units = estimate.control.n + estimate.treatment.n
    return SegmentEffects(
        overall,
        dict(zip(segments, effects, strict=True)),
        dict(zip(segments, p_adjusted, strict=True)),
        to_finite(compute_heterogeneity_p_value(estimate.effect, estimate.variance)),
        to_finite(compute_stratified_effect(estimate.effect, units)),
        bool(detect_simpson_reversal(estimate.effect, np.array(overall.effect, dtype=float))),
    )


def effect_over_time(steps: Sequence[Pair], *, significance: float = 0.05) -> EffectOverTime:
    """The effect by day, or by time since exposure, with the later half as the steady state.

    A unit belongs to one step only. For units that are measured in several, use `build_report`.
    """
    if len(steps) < 2:
        raise InvalidInput("give at least two steps of time", field="steps")
    pairs = _summarize_pairs(steps)
    enrolled = np.cumsum([control.n + treatment.n for control, treatment in pairs])
    start = min(int(find_second_half_start(enrolled, enrolled[-1:])[0]), len(pairs) - 1)
    early, late = _merge_pairs(pairs[:start]), _merge_pairs(pairs[start:])
    return EffectOverTime(
        compare(*_merge_pairs(pairs), significance=significance),
        tuple(build_results(_estimate_differences(pairs), significance)),
        compare(*late, significance=significance),
        start,
        interaction_test(early, late, significance=significance),
    )


@ignore_float_errors
def interaction_test(first: Pair, second: Pair, *, significance: float = 0.05) -> Result:
    """The effect among the `second` units minus the effect among the `first`.

    They may be the two arms of another experiment, or new and returning units.
    """
    both = _estimate_differences(_summarize_pairs([first, second]))
    df = np.broadcast_to(both.df, 2)
    before, after = (
        Estimate(effect=both.effect[[each]], variance=both.variance[[each]], df=df[[each]])
        for each in (0, 1)
    )
    change = estimate_contrast(after, before)
    effect, p_value = to_finite(change.effect[0]), to_finite(change.compute_p_value()[0])
    reasons = [each.reason for each in build_results(both, significance)]
    if p_value is None or all(reasons):
        return Result(test="interaction", effect=effect, reason=next(filter(None, reasons), None))
    low, high = map(to_finite, change.compute_interval(significance)[:, 0])
    return Result(
        test="interaction",
        effect=effect,
        ci=(low, high),
        p_value=p_value,
        statistic=to_finite(change.compute_statistic()[0]),
        df=to_finite(np.ravel(change.df)[0]),
    )


def _summarize_pairs(pairs: Sequence[Pair]) -> list[tuple[Summary, Summary]]:
    if not pairs:
        raise InvalidInput("there are no samples")
    return [(Summary.of(control), Summary.of(treatment)) for control, treatment in pairs]


def _estimate_differences(pairs: Sequence[tuple[Summary, Summary]]) -> Difference:
    control, treatment = (Summaries.from_samples(*arm) for arm in zip(*pairs, strict=True))
    return estimate_difference(
        control, treatment, binary=all(arm.binary for pair in pairs for arm in pair)
    )


def _merge_pairs(pairs: Sequence[tuple[Summary, Summary]]) -> tuple[Summary, Summary]:
    control, treatment = (sum(arm[1:], arm[0]) for arm in zip(*pairs, strict=True))
    return control, treatment
