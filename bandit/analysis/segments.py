"""The primary metric by segment: whether one part carries the effect, and Simpson's reversal."""

import numpy as np

from bandit.analysis.metric_analysis import MetricAnalysis, Reading
from bandit.analysis.report import Segment, SegmentEffect
from bandit.analysis.slices import build_slice_fields
from bandit.stats.estimate import Difference
from bandit.stats.heterogeneity import (
    compute_heterogeneity_p_value,
    compute_stratified_effect,
    detect_simpson_reversal,
    estimate_contrast,
)
from bandit.stats.multiplicity import adjust_rows
from bandit.stats.summary import Flags, Floats, to_finite


class Segments:
    """Arrays are [look, part, challenger], where part 0 is everyone."""

    def __init__(self, analysis: MetricAnalysis, reading: Reading, estimate: Difference) -> None:
        self.analysis, self.reading, self.estimate = analysis, reading, estimate
        self.parts: dict[str, list[int]] = {}
        for part, (segment, _) in enumerate(analysis.context.data.parts, start=1):
            self.parts.setdefault(segment, []).append(part)
        units = reading.totals.units.sum(axis=-1, keepdims=True)
        # A part that holds everyone repeats the overall test, and must not count as another.
        self.is_proper_subset: Flags = (units > 0) & (units < units[:, :1])
        self.reversals = {
            segment: detect_simpson_reversal(
                estimate.effect[:, parts], estimate.effect[:, 0], axis=1
            )
            for segment, parts in self.parts.items()
        }
        self.carries_effect = (
            self._find_carrying_parts() if self.parts else np.zeros(estimate.effect.shape, bool)
        )

    def _find_carrying_parts(self) -> Flags:
        """Flag each part that does significantly better than a rest that gains too little.

        This can only hold a challenger back, so it is a fixed-sample test under either design.
        A policy's gain is meant to differ by segment, so no part carries it.
        """
        analysis, reading, rules = self.analysis, self.reading, self.analysis.context.rules
        products = reading.totals.products
        others = np.zeros_like(products)
        for parts in self.parts.values():
            others[:, parts] = products[:, parts].sum(axis=1, keepdims=True) - products[:, parts]
        rest = analysis.read_totals(reading.totals.with_products(others), reading.slopes)
        inside, outside = (
            analysis.compare_fixed(each.adjusted, each.is_binary) for each in (reading, rest)
        )
        contrast_p_values = np.where(
            self.is_proper_subset,
            estimate_contrast(inside, outside).compute_directional_p(analysis.sign),
            np.nan,
        )
        target = analysis.sign * (analysis.context.practical_effect or 0.0)
        is_rest_too_small = (
            outside.compute_directional_p(-analysis.sign, target) < rules.significance
        )
        is_single_arm = [
            name not in rules.policy_arms for name in analysis.context.challenger_names
        ]
        is_better_than_rest = adjust_rows(contrast_p_values, rules.correction) < rules.significance
        return np.asarray(is_better_than_rest & is_rest_too_small & np.array(is_single_arm))

    def is_inconsistent(self) -> Flags:
        """Return whether a part carries or reverses the effect, as [look, challenger]."""
        return np.asarray(
            np.any([self.carries_effect.any(axis=1), *self.reversals.values()], axis=0)
        )

    def describe_look(self, p_adjusted: Floats) -> list[Segment]:
        """Describe a single look, whose p-values by part are `p_adjusted`."""
        context, estimate, units = self.analysis.context, self.estimate, self.reading.totals.units
        if not self.is_proper_subset.any():
            return []
        fields = build_slice_fields(context, estimate, units, self.reading.raw.mean)
        pair_units = (units[..., context.control] + units[..., context.challengers])[0]
        segments = []
        for segment, declared in self.parts.items():
            if not (parts := [part for part in declared if self.is_proper_subset[0, part, 0]]):
                continue
            effects = estimate.effect[0, parts]
            heterogeneity_p_values = compute_heterogeneity_p_value(
                effects, estimate.variance[0, parts]
            )
            stratified = compute_stratified_effect(effects, pair_units[parts])
            segments += [
                Segment(
                    segment=segment,
                    metric=self.analysis.metric.name,
                    arm=name,
                    effects=tuple(
                        SegmentEffect(
                            **fields[arm][part],
                            value=context.data.parts[part - 1][1],
                            p_adjusted=to_finite(p_adjusted[0, part, arm]),
                            carries_effect=bool(self.carries_effect[0, part, arm]),
                        )
                        for part in parts
                    ),
                    heterogeneity_p_value=None
                    if context.always_valid
                    else to_finite(heterogeneity_p_values[arm]),
                    stratified_effect=to_finite(stratified[arm]),
                    simpson_reversal=bool(self.reversals[segment][0, arm]),
                )
                for arm, name in enumerate(context.challenger_names)
            ]
        return segments
