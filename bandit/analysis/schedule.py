"""When a live test ends, and how much of it remains."""

import math

import numpy as np

from bandit.analysis.aggregates import Progress
from bandit.analysis.evidence import Evidence
from bandit.analysis.formatting import format_duration
from bandit.analysis.metric_analysis import AnalysisContext
from bandit.analysis.report import Remaining
from bandit.analysis.split import Split
from bandit.experiment import DAY
from bandit.stats.sample_ratio import ALARM

PLANNED_LOOKS = 28  # in the planned size
SEQUENTIAL_SIZE = 2  # times the planned size
_MAX_BATCH_GROUPS = 50_000  # bounds memory where there are many arms and segment values


def find_deciding_look(context: AnalysisContext, split: Split, progress: Progress) -> int | None:
    """Return the number of periods at which a sequential test first has a verdict, or None."""
    matured = min(progress.matured_periods, len(progress.period_ends))
    has_min_duration = (
        np.array(progress.period_ends[:matured]) >= context.rules.min_duration_seconds
    )
    # Early intervals on skewed data run short, so a winner is not given up before the planned size.
    planned = sum((context.rules.required_units or {}).values())
    has_planned_size = context.count_enrolled(matured).sum(axis=1).cumsum() >= planned
    # To end a test by itself, a mismatch must stand out among all the looks that a test may take.
    has_mismatch = split.find_alarms(ALARM / (PLANNED_LOOKS * SEQUENTIAL_SIZE))
    batch_size = max(
        _MAX_BATCH_GROUPS // (len(context.data.arms) * (len(context.data.parts) + 1)), 1
    )
    for first in range(0, matured, batch_size):
        last = np.arange(first, min(first + batch_size, matured))  # each look's last period
        evidence = Evidence(context, last + 1)
        is_futile = has_planned_size[last] & evidence.keeps_control.all(axis=1)
        is_settled = has_min_duration[last] & (evidence.ships.any(axis=1) | is_futile)
        is_decisive = has_mismatch[last] | evidence.harmful.all(axis=1) | is_settled
        if is_decisive.any():
            return int(last[is_decisive.argmax()]) + 1
    return None


def estimate_remaining(
    context: AnalysisContext, units: dict[str, int], progress: Progress
) -> Remaining:
    """Return what a collecting test with `units` by arm still needs, at its traffic so far."""
    rules = context.rules
    sequential = rules.design == "sequential"
    is_paused = any(pause.ended_at is None for pause in progress.pauses)
    end = ", once the paused test is resumed." if is_paused else "."
    if progress.enrolment_closed:
        remaining_seconds = progress.matures_in_seconds
        duration = format_duration(remaining_seconds)
        sentence = f"Enrolment has closed, and the last rewards are due in {duration}"
        return Remaining(
            units=dict.fromkeys(units, 0), days=remaining_seconds / DAY, sentence=sentence + end
        )

    required, size = rules.required_units or {}, SEQUENTIAL_SIZE if sequential else 1
    missing_units = {arm: max(size * required.get(arm, 0) - n, 0) for arm, n in units.items()}
    enrolment_seconds = [
        progress.elapsed_seconds * missing_units[arm] / n if n else math.inf
        for arm, n in units.items()
        if missing_units[arm]
    ]
    remaining_seconds = max(
        [rules.min_duration_seconds - progress.elapsed_seconds, 0.0, *enrolment_seconds]
    )
    remaining_seconds += progress.maturity_seconds
    if total := sum(missing_units.values()):
        requirement = f"The test needs {'at most ' if sequential else ''}{total:,} more units"
    else:
        requirement = "The test has its units and is running out its minimum duration"
    if math.isinf(remaining_seconds):
        sentence = f"{requirement}. How long that takes will be known once every arm has some."
        return Remaining(units=missing_units, days=None, sentence=sentence)
    due = f"{'within' if sequential else 'in'} about {format_duration(remaining_seconds)}"
    sentence = f"{requirement}. At the traffic so far, the verdict is due {due}{end}"
    return Remaining(units=missing_units, days=remaining_seconds / DAY, sentence=sentence)
