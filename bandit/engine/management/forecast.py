"""The size, end and chance of shipping that a dry run of a freeze predicts."""

from datetime import datetime, timedelta

from pydantic import Field

from bandit import limits
from bandit.analysis import describe_ship_chances, ship_chances
from bandit.analysis.schedule import SEQUENTIAL_SIZE
from bandit.engine.management.unit_growth import UnitGrowth
from bandit.record import Round
from bandit.validation import Model

_MAX_SECONDS = 10 * limits.SECONDS  # a century


class Forecast(Model):
    """What a dry run expects of its plan."""

    total_units: int
    units_per_second: float | None = Field(
        description="Explore's distinct units, or its requests if not sticky, over its duration."
    )
    expected_end: datetime | None
    ship_chances: dict[str, float] = Field(description="By the true effect over the mde.")
    sentence: str


def forecast_plan(frozen: Round, growth: UnitGrowth | None, now: datetime) -> Forecast:
    """Forecast the plan of `frozen` from `now`, if its units enrol with explore's `growth`."""
    plan = frozen.plan
    assert plan  # noqa: S101
    sequential = plan.design == "sequential"
    planned_units = sum(plan.required_units.values())
    units = planned_units * (SEQUENTIAL_SIZE if sequential else 1)
    # Without a traffic rate, only the minimum duration is known.
    planned_seconds, closing_seconds = (
        min(growth.estimate_seconds(count), _MAX_SECONDS) if growth else 0
        for count in (planned_units, units)
    )
    seconds = max(plan.min_duration_seconds, closing_seconds) + frozen.maturity_seconds
    end = now + timedelta(seconds=seconds) if seconds < _MAX_SECONDS else None
    chances = ship_chances(
        mde=plan.mde,
        practical_effect=plan.practical_effect,
        significance=plan.significance,
        power=plan.power,
        design=plan.design,
        challengers=len(plan.weights) - 1,
        window_seconds=frozen.get_span_seconds(frozen.experiment.primary),
        # An anonymous unit is never followed.
        min_duration_seconds=0 if frozen.experiment.anonymous else plan.min_duration_seconds,
        enrolment_seconds=planned_seconds,
    )
    requirement = f"The test needs {'at most ' if sequential else ''}{units:,} units"
    if end is None:
        timing = "which would take over a century at explore's rate of new units."
    elif growth is None or not frozen.experiment.sticky:  # explore counted decisions, not units
        timing = f"and cannot end before about {end:%Y-%m-%d %H:%M} UTC."
    else:
        timing = f"and ends by about {end:%Y-%m-%d %H:%M} UTC if units arrive as in explore."
    return Forecast(
        total_units=units,
        units_per_second=growth.unit_count / growth.seconds if growth else None,
        expected_end=end,
        ship_chances={f"{times:g}": chance for times, chance in chances.items()},
        sentence=f"{requirement}, {timing} {describe_ship_chances(chances)}",
    )
