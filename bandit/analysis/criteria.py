"""The criteria for shipping one challenger, each with its figures and a sentence."""

from collections.abc import Iterator, Sequence

from bandit.analysis.evidence import Evidence
from bandit.analysis.figures import MetricFormat
from bandit.analysis.formatting import (
    format_duration,
    format_p_value,
    format_segment,
    join_sentences,
)
from bandit.analysis.report import (
    Alarm,
    Comparison,
    Criterion,
    CriterionName,
    Guardrail,
    Segment,
    Verdict,
)
from bandit.digits import count_digits
from bandit.stats.summary import to_finite


class ChallengerCriteria:
    """What a single look of `evidence` shows about the challenger at `index`.

    `alarms` are those that decide nothing: dominant units, and harm in open windows.
    """

    def __init__(
        self,
        evidence: Evidence,
        index: int,
        comparisons: Sequence[Comparison],
        segments: Sequence[Segment],
        guardrails: Sequence[Guardrail],
        alarms: Sequence[Alarm],
    ) -> None:
        self.evidence, self.context, self.index = evidence, evidence.context, index
        self.arm = self.context.challenger_names[index]
        self.comparisons = [each for each in comparisons if each.arm == self.arm]
        self.segments = [each for each in segments if each.arm == self.arm]
        self.guardrails = [each for each in guardrails if each.arm == self.arm]
        self.primary = self.comparisons[0]
        self.format = MetricFormat(self.primary.kind)
        self.alarms = [alarm for alarm in alarms if alarm.arm == self.arm]
        self.dominant_units = [
            alarm.message
            for alarm in self.alarms
            if (alarm.code, alarm.metric) == ("dominant_unit", self.primary.metric)
        ]
        self.effect = to_finite(evidence.estimates[0].effect[0, 0, index])
        self.gain = to_finite(evidence.gain[0, index])
        self.harms = [
            Alarm(code="harm", arm=self.arm, metric=metric, message=message)
            for metric, message in self._list_harms()
        ]
        self.criteria = (
            self._check_harm(),
            self._check_significance(),
            self._check_size(),
            self._check_consistency(),
            self._check_guardrails(),
        )

    @property
    def verdict(self) -> Verdict:
        if self.evidence.keeps_control[0, self.index]:
            return "keep_control"
        return "ship" if self.evidence.ships[0, self.index] else "inconclusive"

    @property
    def reasons(self) -> list[str]:
        harm, statistical, practical, *others = self.criteria
        if harm.passed is False:
            return [harm.sentence]
        if self.verdict == "keep_control":
            return [practical.sentence]
        if self.verdict == "ship":
            return [statistical.sentence, practical.sentence]
        failed = [each for each in (statistical, practical) if not each.passed]
        # An effect that is not there cannot be inconsistent.
        others = others[1:] if not statistical.passed or practical.passed is False else others
        failed += [each for each in others if each.passed is False]
        return [each.sentence for each in failed]

    def _build_criterion(
        self, name: CriterionName, passed: bool | None, sentence: str, **figures: float | None
    ) -> Criterion:
        return Criterion(arm=self.arm, name=name, passed=passed, sentence=sentence, figures=figures)

    def _list_harms(self) -> Iterator[tuple[str, str]]:
        """Yield the metric and the sentence of each harm, overall ones first."""
        evidence, index, parts = self.evidence, self.index, self.context.data.parts
        worse = f"{self.arm} is significantly worse than control on"
        flagged = [evidence.worse, *evidence.worse_secondary]
        for metric_index, flags in zip([0, *evidence.secondary], flagged, strict=True):
            if flags[0, 0, index]:
                comparison = self.comparisons[metric_index]
                yield (
                    comparison.metric,
                    f"{worse} {comparison.metric}: {_format_effect(comparison)}.",
                )
        for guardrail in sorted(self.guardrails, key=lambda each: each.segment is not None):
            if guardrail.status == "beyond":
                yield guardrail.metric, guardrail.sentence
        metric = self.primary.metric
        for part in evidence.worse_parts[0, :, index].nonzero()[0]:
            effect = self.format.format_effect(float(evidence.estimates[0].effect[0, part, index]))
            yield metric, f"{worse} {metric} {format_segment(*parts[part - 1])}: {effect}."

    def _check_harm(self) -> Criterion:
        harms = [alarm.message for alarm in self.harms]
        passed: bool | None = None
        if harms:
            passed, sentence = False, join_sentences(harms, "signs of harm")
        elif any(alarm.code == "harm" for alarm in self.alarms):
            sentence = f"Open windows show {self.arm} doing harm, but no closed window does yet."
        elif not self.primary.n + self.primary.n_control:
            sentence = f"No closed window shows yet whether {self.arm} does harm."
        else:
            passed = True
            sentence = (
                f"No metric, segment or guardrail shows that {self.arm} does significant harm."
            )
        return self._build_criterion("no_harm", passed, sentence, harms=float(len(harms)))

    def _check_significance(self) -> Criterion:
        primary, level = self.primary, self.context.rules.significance
        passed = None if self.effect is None else bool(self.evidence.statistical[0, self.index])
        p_gain = to_finite(self.evidence.gain_p_value[0, self.index])
        subject = f"significantly better than control on {primary.metric}"
        if p_gain is None or primary.p_value is None:
            sentence = f"{self.arm} cannot be tested on {primary.metric}. {primary.reason}"
        elif passed:
            sentence = f"{self.arm} is {subject}: {_format_effect(primary)}."
        else:
            sentence = f"{self.arm} is not {subject}: {_format_effect(primary)}."
            if (
                (self.gain or 0) > 0
                and primary.p_adjusted is not None
                and primary.p_adjusted < level
            ):
                sentence += f" Counting only a gain in the mean, {format_p_value(p_gain)}."
            elif not self.evidence.keeps_control[0, self.index]:
                sentence += f" {self._describe_next_step()}"
        low, high = primary.ci or (None, None)
        return self._build_criterion(
            "statistical",
            passed,
            sentence,
            effect=primary.effect,
            low=low,
            high=high,
            p_adjusted=primary.p_adjusted,
            significance=level,
        )

    def _describe_next_step(self) -> str:
        if self.dominant_units:
            return self.dominant_units[0]
        low, high = self.primary.ci or (None, None)
        target = self.context.practical_effect and max(
            self.context.practical_effect, self.gain or 0.0
        )
        if not target or low is None or high is None or high - low <= target:
            return "More units would narrow the interval."
        units = (self.primary.n + self.primary.n_control) * ((high - low) / target) ** 2
        gain = self.format.format_magnitude(target)
        return (
            f"With about {float(f'{min(units, 1e15):.2g}'):,.0f} units in the two arms, the "
            f"interval could not hold both zero and a gain of {gain}."
        )

    def _check_size(self) -> Criterion:
        practical, metric = self.context.practical_effect, self.primary.metric
        passed: bool | None = bool(self.evidence.practical[0, self.index])
        digits = count_digits(self.gain, practical)
        effect_text = self.format.format_effect(self.effect, digits)
        effect = f"The effect of {self.arm} on {metric}, {effect_text},"
        direction = "gain" if self.primary.goal == "higher" else "fall"
        target = f"the practical {direction} of {self.format.format_magnitude(practical, digits)}"
        if practical is None:
            passed = None
            sentence = "A ship verdict needs an mde: the smallest effect that is worth shipping."
        elif self.effect is None:
            passed, sentence = None, f"{self.arm} has no effect on {metric} to measure yet."
        elif self.evidence.futile[0, self.index]:
            sentence = f"{effect} is too small: its whole interval falls short of {target}."
        elif passed:
            sentence = f"{effect} reaches {target}."
        elif self.dominant_units:
            sentence = f"{effect} falls short of {target}, but one unit dominates it."
        else:
            sentence = f"{effect} falls short of {target}, though more units could show that much."
        return self._build_criterion(
            "practical", passed, sentence, gain=self.gain, practical_effect=practical
        )

    def _check_consistency(self) -> Criterion:
        index, fades, progress = self.index, self.evidence.fades, self.context.progress
        second_half_effect = (
            to_finite(fades.second_effect[0, index]) if fades.is_halved[0] else None
        )
        later_effect = to_finite(fades.later_effect[0, index])
        inconsistencies, findings = [], []
        if progress and (later_effect is not None or fades.by_exposure[0, index]):
            after = f"after each unit's first {format_duration(progress.exposure_ends[0])}"
            finding = after + (
                " it is gone" if later_effect is None else f" the effect is {later_effect:+z.1%}"
            )
            findings.append(finding)
            if fades.by_exposure[0, index]:
                inconsistencies.append(
                    f"The gain of {self.arm} is not seen to last: {finding}. A test with a burn-in "
                    "would measure what remains."
                )
        if second_half_effect is not None:
            effect = self.format.format_effect(second_half_effect)
            findings.append(f"in the second half of the test the effect is {effect}")
            if fades.by_enrolment[0, index]:
                inconsistencies.append(
                    f"The effect of {self.arm} falls significantly: {findings[-1]}. A longer test "
                    "would show what remains."
                )
        if fades.has_repeated_events and self.effect is not None:
            findings.append("it shows no fade within each unit's window")
            if fades.within_window[0, index]:
                inconsistencies.append(
                    f"The gain of {self.arm} comes at the start of each unit's window and then "
                    "fades. A test with a burn-in would measure what lasts."
                )
        if self.segments:
            is_policy = self.arm in self.context.rules.policy_arms
            findings.append(f"no segment {'reverses' if is_policy else 'is shown to carry'} it")
            inconsistencies += self._list_segment_inconsistencies()
        sentence = "There are no closed periods or segments over which to check consistency."
        if inconsistencies:
            sentence = join_sentences(inconsistencies, "inconsistencies")
        elif findings:
            sentence = f"The effect of {self.arm} is consistent: {'; '.join(findings)}."
        return self._build_criterion(
            "consistent",
            bool(self.evidence.consistent[0, index]) if findings else None,
            sentence,
            second_half_effect=second_half_effect,
            later_relative_effect=later_effect,
            practical_effect=self.context.practical_effect,
        )

    def _list_segment_inconsistencies(self) -> Iterator[str]:
        for segment in self.segments:
            if segment.simpson_reversal:
                yield describe_simpson_reversal(segment, self.primary.kind)
            for each in segment.effects:
                if each.carries_effect:
                    yield (
                        f"The gain of {self.arm} is carried by units "
                        f"{format_segment(segment.segment, each.value)} "
                        f"({self.format.format_effect(each.effect)}), and the rest gain too "
                        "little. A test on those units alone would settle it."
                    )

    def _check_guardrails(self) -> Criterion:
        overall = [each for each in self.guardrails if each.segment is None]
        failed = [each for each in self.guardrails if each.status != "within"]
        failed.sort(key=lambda each: each.status != "beyond")
        sentence = join_sentences([each.sentence for each in failed or overall], "guardrails")
        if failed and failed[0].status == "unproven" and failed[0].estimate is not None:
            sentence += " More data on it would settle that."
        figures = {f"{each.metric}.{each.against}_bound": each.bound for each in overall}
        sentence = sentence or "There are no guardrails."
        is_undecided = self.effect is None and all(each.estimate is None for each in failed)
        passed = None if failed and is_undecided else not failed
        return self._build_criterion("safe", passed, sentence, **figures)


def describe_simpson_reversal(segment: Segment, kind: str) -> str:
    """Describe the reversal in `segment` of the effect on a metric of `kind`."""
    return (
        f"Simpson's reversal: the effect of {segment.arm} within the values of {segment.segment} "
        "points against its overall effect, because the arms hold different mixes. With the same "
        f"mix it is {MetricFormat(kind).format_effect(segment.stratified_effect)}."
    )


def _format_effect(comparison: Comparison) -> str:
    metric_format = MetricFormat(comparison.kind)
    effect, interval = (
        metric_format.format_effect(comparison.effect),
        metric_format.format_interval(comparison.ci),
    )
    return f"{effect} ({interval}, {format_p_value(comparison.p_adjusted)})"
