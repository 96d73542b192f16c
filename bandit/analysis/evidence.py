"""The verdict's rules, applied to every look at once. A look is a number of periods."""

from collections.abc import Sequence

import numpy as np

from bandit.analysis.fades import FadeChecks
from bandit.analysis.guardrails import Check, build_checks
from bandit.analysis.metric_analysis import AnalysisContext, Reading
from bandit.analysis.segments import Segments
from bandit.metric import EVENT_KINDS
from bandit.stats.multiplicity import adjust_rows
from bandit.stats.summary import Flags, Floats
from bandit.stats.totals import Indices


class Evidence:
    """The criteria are [look, challenger]; other arrays are [look, part, challenger].

    With `live`, guardrails of `EVENT_KINDS` are read over every period, matured or not.
    """

    def __init__(self, context: AnalysisContext, looks: Indices, *, live: bool = False) -> None:
        self.context = context
        self.readings: list[Reading] = []
        self.checks: list[Check] = []
        for analysis in context.analyses:
            role, metric_looks = analysis.metric.role, looks
            if live and role == "guardrail" and analysis.metric.kind in EVENT_KINDS:
                metric_looks = np.array([context.period_count])
            self.readings.append(analysis.read_looks(metric_looks, parts=role != "secondary"))
            if role == "guardrail":
                self.checks += build_checks(analysis, self.readings[-1], metric_looks)
        self.estimates = [
            analysis.compare_arms(reading.adjusted, reading.is_binary, reading.totals.units[:, :1])
            for analysis, reading in zip(context.analyses, self.readings, strict=True)
        ]
        self.segments = Segments(context.analyses[0], self.readings[0], self.estimates[0])
        self.fades = FadeChecks(context.analyses[0], self.readings[0], looks)
        self.secondary = self.get_role_indices("secondary")
        self._evaluate_harm()
        self._evaluate_gain()

    def get_role_indices(self, role: str) -> list[int]:
        """Return the indices in `context.analyses` of the metrics with `role`."""
        analyses = self.context.analyses
        return [index for index, each in enumerate(analyses) if each.metric.role == role]

    def adjust_family(self, family: Sequence[Floats]) -> list[Floats]:
        """Correct the p-values in `family` together."""
        if not family:
            return []
        adjusted = adjust_rows(np.concatenate(family, axis=1), self.context.rules.correction)
        return np.split(adjusted, np.cumsum([each.shape[1] for each in family[:-1]]), axis=1)

    def find_significant(self, family: Sequence[Floats]) -> list[Flags]:
        """Return which p-values in `family` are significant once corrected together."""
        return [each < self.context.rules.significance for each in self.adjust_family(family)]

    def _evaluate_harm(self) -> None:
        primary, *secondary = (
            self.estimates[index].compute_directional_p(-self.context.analyses[index].sign)
            for index in [0, *self.secondary]
        )
        (self.worse,) = self.find_significant([primary[:, :1]])
        self.worse_parts, *self.worse_secondary = self.find_significant(
            [np.where(self.segments.is_proper_subset, primary, np.nan), *secondary]
        )
        self.beyond = self.find_significant([c.compute_breach_p_values() for c in self.checks])
        flags = [self.worse, self.worse_parts, *self.worse_secondary, *self.beyond]
        self.harmful: Flags = np.asarray(np.concatenate(flags, axis=1).any(axis=1))
        self.breached: Flags = np.zeros_like(self.harmful)
        for beyond in self.beyond:
            self.breached |= beyond.any(axis=1)

    def _evaluate_gain(self) -> None:
        context, rules, estimate = self.context, self.context.rules, self.estimates[0]
        sign, fades = context.analyses[0].sign, self.fades
        if rules.alternative == "two-sided":
            p_value = np.maximum(estimate.compute_directional_p(sign), estimate.compute_p_value())
        elif rules.alternative == ("greater" if sign > 0 else "less"):
            p_value = estimate.compute_one_sided_p(sign)
        else:
            p_value = np.ones_like(estimate.effect)
        self.gain_p_value = self.adjust_family([p_value[:, :1]])[0][:, 0]
        self.gain: Floats = sign * estimate.effect[:, 0]
        target, has_target = context.practical_effect or 0.0, context.practical_effect is not None

        self.statistical: Flags = self.gain_p_value < rules.significance
        # 0.06 - 0.05 falls short of 0.01 in floating point.
        self.practical: Flags = (self.gain >= target * (1 - 1e-9)) & has_target
        is_too_small = (
            estimate.compute_directional_p(-sign, sign * target)[:, 0] < rules.significance
        )
        self.futile: Flags = (
            is_too_small & np.isfinite(estimate.compute_p_value()[:, 0]) & has_target
        )
        has_faded = fades.by_enrolment | fades.within_window | fades.by_exposure
        self.consistent: Flags = ~(has_faded | self.segments.is_inconsistent())
        self.safe: Flags = ~self.breached
        for check in self.checks:
            self.safe &= check.is_within()

    @property
    def keeps_control(self) -> Flags:
        return self.harmful | self.futile

    @property
    def ships(self) -> Flags:
        return ~self.keeps_control & self.statistical & self.practical & self.consistent & self.safe
