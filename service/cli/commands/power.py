"""`pullarm power`: sample size, power or detectable effect."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bandit import limits
from bandit.errors import InvalidInput
from service.cli.parsing import number_forms as forms
from service.cli.parsing.named_numbers import parse_numbers, parse_option, split_items
from service.cli.parsing.plot_file import PlotFile
from service.cli.parsing.table_options import Caps, IndependentRows, Sheets, parse_caps
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.output import console, print_table, sanitize_text

if TYPE_CHECKING:
    from bandit.analysis.power import Sizing

app = typer.Typer()


def _build_option(panel: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **more)


_METRIC, _SOLVE, _DESIGN = "Metric", "Give two, and the third is solved for", "Design"


@app.command(rich_help_panel="Analyse")
def power(
    baseline: Annotated[
        float | None,
        _build_option(_METRIC, "Control's rate, or its mean.", parser=forms.parse_number),
    ] = None,
    sd: Annotated[
        float | None,
        _build_option(_METRIC, "A mean's standard deviation per unit.", parser=forms.parse_number),
    ] = None,
    variance: Annotated[
        float | None, _build_option(_METRIC, "The same, squared.", parser=forms.parse_number)
    ] = None,
    variance_reduction: Annotated[
        float | None,
        _build_option(
            _METRIC, "CUPED's saving: the squared correlation.", parser=forms.parse_number
        ),
    ] = None,
    past: Annotated[
        Path | None, _build_option(_METRIC, "Measure these on past data.", "--from", metavar="FILE")
    ] = None,
    metric: Annotated[str | None, _build_option(_METRIC, "Its outcome.", metavar="COLUMN")] = None,
    covariate: Annotated[
        str | None, _build_option(_METRIC, "Its earlier value, for CUPED.", metavar="COLUMN")
    ] = None,
    unit_column: Annotated[
        str | None, _build_option(_METRIC, "Its rows are events of these units.", metavar="COLUMN")
    ] = None,
    missing: Annotated[
        Literal["refuse", "skip", "zero"],
        _build_option(_METRIC, "What to do with a row whose metric is empty."),
    ] = "refuse",
    mde: Annotated[
        str | None, _build_option(_SOLVE, "The absolute effect to detect.", metavar="<effect>")
    ] = None,
    relative_mde: Annotated[
        str | None,
        _build_option(_SOLVE, "Or that effect over the baseline, such as 10%.", metavar="<number>"),
    ] = None,
    n_per_arm: Annotated[
        int | None,
        _build_option(
            _SOLVE,
            "Units in each arm, or in the smallest.",
            "--n-per-arm",
            "--n",
            parser=forms.parse_count,
        ),
    ] = None,
    days: Annotated[
        float | None, _build_option(_SOLVE, "Or days, at --units-per-day.", parser=forms.parse_days)
    ] = None,
    target: Annotated[
        float | None,
        _build_option(
            _SOLVE, "The chance of finding it. Default: 0.8.", "--power", parser=forms.parse_number
        ),
    ] = None,
    significance: Annotated[
        float, _build_option(_DESIGN, "The false positive rate.", parser=forms.parse_significance)
    ] = 0.05,
    alternative: Annotated[
        Literal["two-sided", "greater", "less"],
        _build_option(_DESIGN, "Challenger against control."),
    ] = "two-sided",
    lower_is_better: Annotated[
        bool, _build_option(_DESIGN, "The effect is a fall.", "--lower-is-better")
    ] = False,
    arms: Annotated[
        int | None, _build_option(_DESIGN, "With control. Default: 2.", parser=forms.parse_integer)
    ] = None,
    weights: Annotated[
        list[str] | None, _build_option(_DESIGN, "An uneven split, control first.", metavar="90,10")
    ] = None,
    units_per_day: Annotated[
        float | None, _build_option(_DESIGN, "New units, over all arms.", parser=forms.parse_amount)
    ] = None,
    burn_in_days: Annotated[
        float,
        _build_option(
            _DESIGN,
            "Days before a unit is measured. Only later days give data.",
            "--burn-in",
            "--burn-in-days",
            parser=forms.parse_days,
        ),
    ] = 0,
    cap: Caps = None,
    sheet: Sheets = None,
    independent_rows: IndependentRows = False,
    plot: PlotFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Plan a test: its sample size, its power or the effect that it can detect."""
    from bandit.analysis.power import solve_design
    from bandit.stats import Design

    _reject_both(sd=sd, variance=variance)
    _reject_both(mde=mde, relative_mde=relative_mde)
    _reject_both(n_per_arm=n_per_arm, days=days)
    _reject_both(covariate=covariate, variance_reduction=variance_reduction)
    saving, source = variance_reduction or 0.0, None
    if sd is not None:
        if not 0 < sd <= limits.VALUE:
            raise InvalidInput(f"--sd must be above 0 and at most {limits.VALUE:g}")
        variance = sd**2
    if past and metric:
        from bandit.analysis.files import Layout
        from bandit.analysis.files.past_data import measure_past
        from service.cli.parsing.metric_columns import build_metric_columns

        if (baseline, variance) != (None, None):
            raise InvalidInput("--from gives the baseline and the variance: leave them out")
        layout = Layout(
            arm=None,
            metrics=build_metric_columns(
                [metric], covariate={metric: covariate}, **parse_caps(cap)
            ),
            unit=unit_column,
            missing=missing,
            sheets=sheet or (),
            independent_rows=independent_rows,
        )
        past_data = measure_past(past, layout)
        baseline, variance = past_data.baseline, past_data.variance
        saving, source = (
            saving or past_data.variance_reduction,
            f"{past_data.unit_count:,} units of {past}",
        )
    elif past or metric or covariate or unit_column or cap or sheet:
        raise InvalidInput("past data needs both --from FILE and --metric COLUMN")
    if variance is None and baseline is None:
        raise InvalidInput("give a rate's --baseline, such as 0.05 or 5%, or a mean's --sd")
    if variance is None and not 0 < (baseline or 0) < 1:
        raise InvalidInput(
            f"--baseline {baseline:g} is not a rate between 0 and 1, such as 0.05 or 5%; "
            "a mean needs --sd too"
        )

    design = Design(
        baseline=baseline,
        variance=variance,
        significance=significance,
        alternative=alternative,
        weights=_parse_weights(weights, arms),
        variance_reduction=saving,
    )
    size: float | None = n_per_arm
    if days is not None:
        if units_per_day is None:
            raise InvalidInput("--days needs --units-per-day")
        if days <= burn_in_days:
            raise InvalidInput(f"--days must be above --burn-in {burn_in_days:g}, got {days:g}")
        size = (
            (days - burn_in_days) * units_per_day * min(design.weights) / sum(design.weights) // 1
        )
    sizing = solve_design(
        design,
        mde=_parse_effect(mde, relative_mde, baseline),
        n_per_arm=size,
        power=target,
        lower=lower_is_better,
        units_per_day=units_per_day,
        burn_in_days=burn_in_days,
    )
    if plot:
        from service.cli.rendering.power_plot import plot_power

        plot_power(design, sizing, plot)
    if as_json:
        print_json(sizing)
    else:
        _print_sizing(sizing, source)


def _reject_both(**options: object) -> None:
    if None not in options.values():
        first, second = (f"--{name.replace('_', '-')}" for name in options)
        raise InvalidInput(f"give {first} or {second}, not both")


def _parse_effect(mde: str | None, relative: str | None, baseline: float | None) -> float | None:
    if relative is not None:
        if not baseline:
            raise InvalidInput("--relative-mde needs a --baseline other than 0")
        share = parse_option(relative, "--relative-mde", forms.parse_number)
        if abs(share) >= 1 and "%" not in relative:
            raise InvalidInput(f"--relative-mde {relative}: write {share:g}% or {100 * share:g}%")
        return share * abs(baseline)
    if mde is not None and "%" in mde:
        raise InvalidInput(
            f"--mde {mde} could be absolute or relative: "
            f"write --mde {forms.parse_number(mde):g} or --relative-mde {mde}"
        )
    return None if mde is None else parse_option(mde, "--mde", forms.parse_effect)


def _parse_weights(weights: list[str] | None, arms: int | None) -> list[float]:
    if arms is not None and not 2 <= arms <= limits.ARMS:
        raise InvalidInput(f"--arms must be from 2 to {limits.ARMS:,}")
    if weights is None:
        return [1.0] * (arms or 2)
    shares = parse_numbers(split_items(re.sub("[/:]", ",", flag) for flag in weights), "--weights")
    if arms not in (None, len(shares)):
        raise InvalidInput(f"--weights has {len(shares)} shares for {arms} arms")
    return shares


def _print_sizing(sizing: Sizing, source: str | None) -> None:
    from bandit.analysis.formatting import format_number as figure

    effect = figure(sizing.mde, signed=True)
    if sizing.relative_mde is not None:
        effect += f" ({figure(100 * sizing.relative_mde, signed=True)}% relative)"
    even = len(set(sizing.n_by_arm)) == 1
    size = f"{sizing.n_per_arm:,} units per arm" if even else f"{sizing.n_total:,} units"
    chance = f"{min(sizing.power, 0.999):.1%}"
    console.print(
        sanitize_text(f"With {size}, an effect of {effect} is found {chance} of the time.\n")
    )

    challengers = len(sizing.n_by_arm) - 1
    level = f"{sizing.significance:g}, {sizing.alternative}"
    rows: list[tuple[str, str]] = [("Metric", sizing.kind)]
    if source:
        rows += [("Measured on", source)]
    if sizing.baseline is not None:
        rows += [
            ("Baseline", f"{figure(sizing.baseline)} to {figure(sizing.baseline + sizing.mde)}")
        ]
    if sizing.sd is not None:
        rows += [("Standard deviation", figure(sizing.sd))]
    if sizing.variance_reduction:
        rows += [("CUPED saves", f"{sizing.variance_reduction:.1%} of the units")]
    rows += [("Significance", level + f", shared by {challengers} challengers" * (challengers > 1))]
    if not even:
        rows += [("Units by arm", " / ".join(f"{n:,}" for n in sizing.n_by_arm))]
    rows += [("Units in all", f"{sizing.n_total:,}")]
    if sizing.days is not None:
        rows += [("Days", f"{sizing.days:,} at {figure(sizing.units_per_day)} units a day")]
    if sizing.burn_in_days:
        included = ", included above" if sizing.days is not None else ""
        rows += [("Burn-in", f"{sizing.burn_in_days:g} days{included}")]
    print_table(("Plan", ""), rows, text_column_count=2)
