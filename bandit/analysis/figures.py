"""A metric's figures in sentences. A rate is written as a fraction, and also in percent.

`MetricFormat` puts both forms into a sentence, and `PercentText` separates them again.
"""

import re
from dataclasses import dataclass, replace

from bandit.analysis.formatting import format_interval, format_number
from bandit.analysis.report import Interval, Report
from bandit.digits import MIN_DIGITS
from bandit.metric import RATE_KINDS

_POINTS = "\N{NO-BREAK SPACE}pp"
# A name cannot contain control characters.
_BOTH_FORMS = re.compile("\x02([^\x1f]*)\x1f([^\x03]*)\x03")


@dataclass(frozen=True)
class MetricFormat:
    """Formats the figures of a metric of `kind`. Its text must pass through `PercentText`."""

    kind: str

    def format_level(self, value: float | None, digits: int = MIN_DIGITS) -> str:
        """Format a mean or a limit."""
        return self._format_value(value, "%", digits, signed=False)

    def format_magnitude(self, value: float | None, digits: int = MIN_DIGITS) -> str:
        """Format a difference without its sign, such as a margin."""
        return self._format_value(value, _POINTS, digits, signed=False)

    def format_effect(self, value: float | None, digits: int = MIN_DIGITS) -> str:
        """Format a difference with its sign."""
        return self._format_value(value, _POINTS, digits, signed=True)

    def format_interval(self, interval: Interval | None) -> str:
        """Format the `interval` of an effect."""
        return format_interval(interval, self.format_effect)

    def _format_value(self, value: float | None, suffix: str, digits: int, *, signed: bool) -> str:
        text = format_number(value, signed=signed, digits=digits)
        if value is None or self.kind not in RATE_KINDS:
            return text
        percent = format_number(100 * value, signed=signed, digits=digits)
        return f"\x02{text}\x1f{percent.replace('-', '\N{MINUS SIGN}')}{suffix}\x03"


class PercentText(dict[str, str]):
    """Maps each text that states a rate as a fraction to the same text in percent."""

    def extract_text(self, text: str) -> str:
        """Return `text` with fractions, and store its form in percent."""
        plain, rate_count = _BOTH_FORMS.subn(r"\1", text)
        if rate_count:
            self[plain] = _BOTH_FORMS.sub(r"\2", text)
        return plain


def extract_percent_text(report: Report) -> Report:
    """Return `report` with fractions in its sentences, and their other form in `percent_text`."""
    percent_text = PercentText()
    extract = percent_text.extract_text
    return replace(
        report,
        reasons=tuple(map(extract, report.reasons)),
        notes=tuple(map(extract, report.notes)),
        criteria=tuple(replace(c, sentence=extract(c.sentence)) for c in report.criteria),
        guardrails=tuple(replace(g, sentence=extract(g.sentence)) for g in report.guardrails),
        alarms=tuple(replace(a, message=extract(a.message)) for a in report.alarms),
        comparisons=tuple(
            replace(each, reason=each.reason and extract(each.reason))
            for each in report.comparisons
        ),
        percent_text=dict(percent_text),  # last, when every text has been extracted
    )
