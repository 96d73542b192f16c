"""`pullarm simulate`: what a bandit would cost on given arms."""

import dataclasses
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from bandit.errors import InvalidInput
from service.cli.parsing import number_forms as forms
from service.cli.parsing import segment_options
from service.cli.parsing.named_numbers import (
    parse_named_numbers,
    parse_named_texts,
    parse_numbers,
    parse_option,
    split_items,
)
from service.cli.parsing.plot_file import PlotFile
from service.cli.parsing.policy_names import (
    EPSILON,
    UNIFORM_SHARE,
    PolicyName,
    build_policies,
    build_policy_option,
)
from service.cli.parsing.table_options import Sheets
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.simulation_text import print_simulation, write_simulation_csv

if TYPE_CHECKING:
    from simulations import World

app = typer.Typer()

_DEFAULT_RUNS = 1_000
_CONFIRM = "With --confirm"
_RETURNING = "With --confirm --returning"
_CONFIRM_ONLY = ("mde", "practical_effect", "design", "significance", "power", "winner_share")
_RETURNING_ONLY = ("visits_per_week", "gain", "converts_once")
_REGRET_ONLY = ("policy", "delay", "drift", "swap_at", "late", "half_life", "epsilon")
_REGRET_FILES = ("plot", "csv_file")


@app.command(rich_help_panel="Analyse")
def simulate(
    context: typer.Context,
    rates: Annotated[
        list[str] | None,
        Option(metavar="RATES", help="The arms' true rates: 0.04,0.05 or old=4%,new=5%."),
    ] = None,
    arms_file: Annotated[
        Path | None,
        Option(help="A table of impressions and clicks, with optional arm and test_id."),
    ] = None,
    test_id: Annotated[str | None, Option(help="Use only this test of the arms file.")] = None,
    sheet: Sheets = None,
    values: Annotated[
        list[str] | None,
        Option(metavar="AMOUNTS", help="The mean value of each arm's success, in order: 30,24."),
    ] = None,
    value_sigma: Annotated[
        float,
        Option(parser=forms.parse_number, help="The standard deviation of a value's logarithm."),
    ] = 1.0,
    goal: Annotated[
        Literal["higher", "lower"], Option(help="Which mean reward is better.")
    ] = "higher",
    horizon: Annotated[
        int, Option(parser=forms.parse_count, help="Steps in one run, or in its explore phase.")
    ] = 100_000,
    runs: Annotated[
        int | None,
        Option(
            parser=forms.parse_count,
            help="Runs of each policy.",
            show_default=f"{_DEFAULT_RUNS}; segments or slates: {segment_options.DEFAULT_RUNS}",
        ),
    ] = None,
    policy: Annotated[
        list[PolicyName] | None,
        build_policy_option("A policy to compare.", "the first three"),
    ] = None,
    batch_size: Annotated[
        int | None,
        Option(
            parser=forms.parse_count,
            help="Steps between updates.",
            show_default="a 200th of the horizon",
        ),
    ] = None,
    delay: Annotated[
        float, Option(parser=forms.parse_amount, help="Mean steps before a reward arrives.")
    ] = 0,
    drift: Annotated[
        bool, Option("--drift", help="All rates move together, in cycles and downwards.")
    ] = False,
    swap_at: Annotated[
        int | None, Option(parser=forms.parse_count, help="The step at which the ranking reverses.")
    ] = None,
    late: Annotated[
        list[str] | None, Option(metavar="ARM=STEP", help="An arm that arrives late. Repeats.")
    ] = None,
    half_life: Annotated[
        float | None,
        Option(parser=forms.parse_amount, help="Steps in which thompson's counts decay by half."),
    ] = None,
    uniform_share: Annotated[
        float,
        Option(parser=forms.parse_number, help="Traffic that thompson and textbook spread evenly."),
    ] = UNIFORM_SHARE,
    epsilon: Annotated[
        float, Option(parser=forms.parse_number, help="Traffic that epsilon-greedy spreads evenly.")
    ] = EPSILON,
    seed: Annotated[int, Option(parser=forms.parse_integer, help="One seed gives one result.")] = 0,
    workers: Annotated[
        int | None, Option(parser=forms.parse_integer, help="Processes.", show_default="every core")
    ] = None,
    plot: PlotFile = None,
    csv_file: Annotated[
        Path | None, Option("--csv", help="Write regret and traffic over time to this file.")
    ] = None,
    segment: segment_options.Segments = None,
    effect: segment_options.Effects = None,
    position_bias: segment_options.PositionBias = None,
    cascade: segment_options.Cascade = False,
    segments_file: segment_options.SegmentsFile = None,
    confirm: Annotated[
        bool,
        Option("--confirm", help="Go on to freeze and test the leader. Control is the first arm."),
    ] = False,
    mde: Annotated[
        float | None,
        Option(
            parser=forms.parse_effect,
            help="The effect to detect.",
            show_default="a tenth of control's rate",
            rich_help_panel=_CONFIRM,
        ),
    ] = None,
    practical_effect: Annotated[
        float | None,
        Option(
            parser=forms.parse_effect,
            help="The least effect that ships.",
            show_default="the mde",
            rich_help_panel=_CONFIRM,
        ),
    ] = None,
    design: Annotated[
        Literal["fixed", "sequential"], Option(help="How the test ends.", rich_help_panel=_CONFIRM)
    ] = "fixed",
    significance: Annotated[
        float, Option(parser=forms.parse_significance, help="Two-sided.", rich_help_panel=_CONFIRM)
    ] = 0.05,
    power: Annotated[
        float,
        Option(parser=forms.parse_number, help="To detect the mde.", rich_help_panel=_CONFIRM),
    ] = 0.8,
    winner_share: Annotated[
        float,
        Option(
            parser=forms.parse_number,
            help="The frozen winner's share of the test.",
            rich_help_panel=_CONFIRM,
        ),
    ] = 0.5,
    returning: Annotated[
        bool,
        Option("--returning", help="Test on users who come back.", rich_help_panel=_RETURNING),
    ] = False,
    visits_per_week: Annotated[
        float,
        Option(parser=forms.parse_number, help="The mean over users.", rich_help_panel=_RETURNING),
    ] = 1.0,
    gain: Annotated[
        Literal["lasting", "novelty", "sooner"],
        Option(help="What becomes of a first week's gain.", rich_help_panel=_RETURNING),
    ] = "lasting",
    converts_once: Annotated[
        bool,
        Option("--converts-once", help="No user converts twice.", rich_help_panel=_RETURNING),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Simulate the regret of the server's policy and of its baselines, or whole journeys."""
    import simulations

    _check_mode(context, confirm)
    _check_outputs(plot, csv_file, arms_file)
    world = _read_world(rates, arms_file, test_id, sheet or [])
    world = dataclasses.replace(
        world,
        goal=goal,
        values=_parse_values(values, world.arms) if values else None,
        value_sigma=value_sigma,
        delay=delay,
        drift=simulations.seasonal_decline if drift else None,
        swap_at=swap_at,
        arrivals=_parse_arrivals(late or []),
    )
    segment_world = segment_options.build_segment_world(
        world, segment, effect, position_bias, cascade, segments_file
    )
    if runs is None:
        runs = segment_options.DEFAULT_RUNS if segment_world else _DEFAULT_RUNS
    if confirm:
        from bandit.experiment import Plan
        from bandit.validation import parse
        from service.cli.rendering.journeys_text import print_journeys
        from simulations.journeys import get_default_mde, simulate_journeys
        from simulations.returning import Population

        users = Population(visits_per_week=visits_per_week, gain=gain, converts_once=converts_once)
        plan = {"design": design, "significance": significance, "power": power}
        plan |= {"mde": get_default_mde(world) if mde is None else mde}
        with _show_progress() as progress:
            journeys = simulate_journeys(
                world,
                parse(Plan, plan | {"practical_effect": practical_effect}),
                horizon=horizon,
                runs=runs,
                batch_size=batch_size,
                uniform_share=uniform_share,
                winner_share=winner_share,
                population=users if returning else None,
                seed=seed,
                workers=workers,
                progress=progress,
            )
        (print_json if as_json else print_journeys)(journeys)
        return

    policies = build_policies(policy or list(PolicyName)[:3], uniform_share, epsilon)
    if half_life is not None and PolicyName.THOMPSON not in policies:
        raise InvalidInput("--half-life acts on --policy thompson alone")
    run_simulation = partial(simulations.simulate, world, policies)
    if segment_world:
        contextual = segment_options.build_segment_policies(policies, segment_world, uniform_share)
        run_simulation = partial(simulations.simulate_segments, segment_world, contextual)
    with _show_progress() as progress:
        result = run_simulation(
            horizon=horizon,
            runs=runs,
            batch_size=batch_size,
            half_life=half_life,
            seed=seed,
            workers=workers,
            progress=progress,
        )

    if as_json:
        print_json(result)
    else:
        print_simulation(result)
    if csv_file:
        write_simulation_csv(result, csv_file)
    if plot:
        from simulations.plot import save_plot

        save_plot(result, plot)


def _check_mode(context: typer.Context, confirm: bool) -> None:
    """Reject any option that would be ignored."""
    if confirm:
        names = _REGRET_ONLY + _REGRET_FILES + segment_options.SEGMENT_OPTIONS
        errors = dict.fromkeys(names, "does not go with --confirm")
    else:
        errors = dict.fromkeys((*_CONFIRM_ONLY, "returning"), "needs --confirm")
    if not context.params["returning"]:
        errors |= dict.fromkeys(_RETURNING_ONLY, "needs --confirm and --returning")
    if not context.params["values"]:
        errors["value_sigma"] = "needs --values"
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name in errors and source and source.name != "DEFAULT":
            raise InvalidInput(f"{option.opts[0]} {errors[option.name]}")


def _read_world(
    rates: list[str] | None, arms_file: Path | None, test_id: str | None, sheets: list[str]
) -> World:
    from simulations import World

    if arms_file and rates is None:
        from simulations.arm_sets import read_world

        return read_world(arms_file, test_id, sheets)
    if arms_file or rates is None:
        raise InvalidInput("give the arms with either --rates or --arms-file")
    if test_id:
        raise InvalidInput("--test-id needs --arms-file")
    items = split_items(rates)
    if not any("=" in item for item in items):
        return World(parse_numbers(items, "--rates"))
    named = parse_named_numbers(items, "--rates")
    return World(list(named.values()), list(named))


def _parse_values(values: list[str], arms: list[str]) -> list[float]:
    items = split_items(values)
    if not any("=" in item for item in items):
        return parse_numbers(items, "--values")
    named = parse_named_numbers(items, "--values")
    if set(named) != set(arms):
        raise InvalidInput(f"--values must name exactly the arms {', '.join(arms[:20])}")
    return [named[arm] for arm in arms]


def _parse_arrivals(late: list[str]) -> dict[str, int]:
    steps = parse_named_texts(late, "--late", "ARM=STEP")
    return {arm: parse_option(step, "--late", forms.parse_count) for arm, step in steps.items()}


def _check_outputs(plot: Path | None, csv_file: Path | None, arms_file: Path | None) -> None:
    """Validate the output paths before the simulation starts."""
    if plot and csv_file and plot.resolve() == csv_file.resolve():
        raise InvalidInput("--plot and --csv name the same file")
    for path in filter(None, (plot, csv_file)):
        if path.is_dir() or not path.parent.is_dir():
            raise InvalidInput(f"cannot write {path}: name a file in a directory that exists")
        if arms_file and path.resolve() == arms_file.resolve():
            raise InvalidInput(f"writing {path} would overwrite the arms file")


@contextmanager
def _show_progress() -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Simulating", total=1)
        yield lambda fraction: bar.update(task, completed=fraction)
