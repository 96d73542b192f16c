"""`pullarm analyze`: a report from a file, with no server."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from bandit.errors import InvalidInput
from service.cli.parsing import number_forms as forms
from service.cli.parsing.named_numbers import parse_named_numbers, parse_named_texts
from service.cli.parsing.plot_file import PlotFile
from service.cli.parsing.table_options import Caps, IndependentRows, Sheets, parse_caps
from service.cli.process_tuning import configure_single_pass
from service.cli.rendering.json_output import JsonFlag, print_json

if TYPE_CHECKING:
    from bandit.analysis.report import Report

app = typer.Typer()

Test = Literal["auto", "fisher", "chi-square", "z", "student", "welch", "ks", "mann-whitney"]


def _build_column_option(help: str, *names: str, metavar: str = "COLUMN") -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Columns")


def _build_rule_option(help: str, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel="Rules", **more)


@app.command(rich_help_panel="Analyse")
def analyze(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(help="CSV, TSV (also .gz, .zip), Parquet, JSON Lines or xlsx.")
    ],
    arm_column: Annotated[str | None, _build_column_option("Each row's arm.")] = None,
    control: Annotated[
        str | None, _build_column_option("The arm to compare with.", metavar="ARM")
    ] = None,
    metric: Annotated[
        list[str] | None, _build_column_option("An outcome, or COLUMN=VALUE. The first is primary.")
    ] = None,
    unit_column: Annotated[
        str | None, _build_column_option("Rows are events of these units.")
    ] = None,
    trials_column: Annotated[
        str | None, _build_column_option("Rows count successes in these trials.")
    ] = None,
    time_column: Annotated[str | None, _build_column_option("When each row happened.")] = None,
    cluster_column: Annotated[
        str | None, _build_column_option("What was randomised, if not units.")
    ] = None,
    segment: Annotated[
        list[str] | None, _build_column_option("Also report the effect by this.")
    ] = None,
    covariate: Annotated[
        list[str] | None,
        _build_column_option("A value from before the test, for CUPED.", metavar="METRIC=COLUMN"),
    ] = None,
    mean: Annotated[
        list[str] | None,
        _build_column_option("Average over the rows that have a value.", metavar="METRIC"),
    ] = None,
    total: Annotated[
        list[str] | None,
        _build_column_option("Add up a unit's zeros and ones.", "--sum", metavar="METRIC"),
    ] = None,
    missing: Annotated[
        Literal["refuse", "skip", "zero"],
        _build_column_option(
            "What to do with a row whose metric is empty.", metavar="refuse|skip|zero"
        ),
    ] = "refuse",
    mde: Annotated[
        float | None,
        _build_rule_option("The absolute effect worth shipping.", parser=forms.parse_effect),
    ] = None,
    practical_effect: Annotated[
        float | None, _build_rule_option("The same, if it is not --mde.", parser=forms.parse_effect)
    ] = None,
    lower_is_better: Annotated[
        list[str] | None, _build_rule_option("Its goal.", metavar="METRIC")
    ] = None,
    higher_is_better: Annotated[
        list[str] | None,
        _build_rule_option("The default, except for a guardrail.", metavar="METRIC"),
    ] = None,
    guardrail: Annotated[
        list[str] | None,
        _build_rule_option("May be worse than control by this.", metavar="COLUMN=MARGIN"),
    ] = None,
    limit: Annotated[
        list[str] | None,
        _build_rule_option("Must stay on the good side of this.", metavar="COLUMN=LIMIT"),
    ] = None,
    weight: Annotated[
        list[str] | None, _build_rule_option("A planned share. Default: even.", metavar="ARM=SHARE")
    ] = None,
    significance: Annotated[
        float, _build_rule_option("The false positive rate.", parser=forms.parse_significance)
    ] = 0.05,
    test: Annotated[Test, _build_rule_option("The test. auto chooses from the data.")] = "auto",
    alternative: Annotated[
        Literal["two-sided", "greater", "less"], _build_rule_option("Challenger against control.")
    ] = "two-sided",
    correction: Annotated[
        Literal["holm", "bonferroni", "benjamini-hochberg", "none"],
        _build_rule_option("For many comparisons."),
    ] = "holm",
    percentile: Annotated[
        list[str] | None,
        _build_rule_option("A guardrail bounds this percentile.", metavar="COLUMN=99"),
    ] = None,
    cap: Caps = None,
    sheet: Sheets = None,
    independent_rows: IndependentRows = False,
    state: Annotated[
        Path | None, typer.Option(help="FILE is an export, and this is `pullarm show --json`.")
    ] = None,
    plot: PlotFile = None,
    as_json: JsonFlag = False,
) -> None:
    """Judge an experiment from a file of units, events or counts."""
    context.with_resource(configure_single_pass())
    from bandit.analysis.files import Layout, analyze_table
    from bandit.tables import SHEET
    from service.cli.parsing.metric_columns import assign_choices, build_metric_columns

    if state:
        report = _analyze_export(file, state, context)
    elif not (arm_column or sheet) or control is None or not metric:
        raise InvalidInput("name the --arm-column, the --control arm and a --metric, or a --state")
    else:
        metrics = build_metric_columns(
            metric,
            margin=_parse_margins(guardrail or []),
            limit=parse_named_numbers(limit or (), "--limit"),
            covariate=parse_named_texts(covariate or (), "--covariate", "METRIC=COLUMN"),
            goal=assign_choices(higher=higher_is_better, lower=lower_is_better),
            kind=assign_choices(sum=total, mean=mean),
            percentile=_parse_percentiles(percentile or []),
            **parse_caps(cap),
        )
        layout = Layout(
            arm=arm_column or SHEET,
            metrics=metrics,
            unit=unit_column,
            trials=trials_column,
            time=time_column,
            cluster=cluster_column,
            segments=segment or (),
            missing=missing,
            sheets=sheet or (),
            independent_rows=independent_rows,
        )
        report = analyze_table(
            file,
            layout,
            control,
            test=test,
            weights=parse_named_numbers(weight or (), "--weight"),
            mde=mde,
            practical_effect=practical_effect,
            significance=significance,
            alternative=alternative,
            correction=correction,
        )
    period = "period" if state else "day"
    if plot:
        from service.cli.rendering.report_plot import plot_report

        plot_report(report, plot, period)
    if as_json:
        print_json(report)
    else:
        from service.cli.rendering.report_text import print_report

        print_report(report, period)


def _analyze_export(file: Path, state: Path, context: typer.Context) -> Report:
    from bandit.analysis.files import analyze_export

    for option in context.command.params:
        given = context.params[option.name or ""] not in (option.default, ())
        if given and option.name not in ("file", "state", "plot", "as_json"):
            raise InvalidInput(f"--state gives the columns and rules: leave out {option.opts[0]}")
    try:
        document = json.loads(state.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{state} is not JSON: {error}") from None
    return analyze_export(file, document)


def _parse_percentiles(items: list[str]) -> dict[str, float]:
    """99, p99 and 99% are the same."""
    return parse_named_numbers(
        (re.sub(r"=\s*[pP]?([\d.]+)\s*%?$", r"=\1", item) for item in items), "--percentile"
    )


def _parse_margins(guardrails: list[str]) -> dict[str, float]:
    for given in guardrails:
        if given.rstrip().endswith("%"):
            raise InvalidInput(f"--guardrail {given}: give the margin in the metric's own units")
    return parse_named_numbers(guardrails, "--guardrail")
