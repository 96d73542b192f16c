"""A figure of a simulation: regret over time, and below it each policy's traffic."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter, StrMethodFormatter

from simulations.results import Simulation

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_POLICY_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_ARM_COLOURS = ("#332288", "#88ccee", "#44aa99", "#ddcc77", "#cc6677", "#882255", "#999933")
_OTHERS = "#dddddd"
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "legend.frameon": False,
    "text.parse_math": False,  # names may hold dollar signs
    "svg.fonttype": "none",
    "svg.hashsalt": "pullarm",  # the same figure gives the same file
}


def save_plot(simulation: Simulation, path: str | Path) -> None:
    """Plot `simulation` to `path`, as a PNG, an SVG or a PDF by its extension."""
    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(10, 7), layout="constrained")
        grid = figure.add_gridspec(2, len(simulation.policies), height_ratios=[5, 3])
        _draw_regret(figure.add_subplot(grid[0, :]), simulation)
        _draw_traffic(
            [figure.add_subplot(grid[1, column]) for column in range(grid.ncols)], simulation
        )
        for axes in figure.axes:
            axes.set(xlim=(0, simulation.horizon), xlabel="Steps")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.savefig(path, dpi=150, metadata={"Date": None})


def _draw_regret(axes: Axes, simulation: Simulation) -> None:
    steps = np.r_[0, simulation.steps]
    for index, (name, outcome) in enumerate(simulation.policies.items()):
        colour = _POLICY_COLOURS[index % len(_POLICY_COLOURS)]
        mean, low, high = (np.r_[0, outcome.regret_curve[key]] for key in ("mean", "p25", "p75"))
        axes.plot(steps, mean, color=colour, linewidth=2, label=f"{name}: {mean[-1]:,.1f}")
        axes.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
    if simulation.lai_robbins:
        label = f"Lai-Robbins asymptote: {simulation.lai_robbins:,.1f}"
        end = (simulation.horizon, simulation.lai_robbins)
        axes.plot(*end, "D", color="#555555", clip_on=False, label=label)
    axes.set_title(
        f"Regret: mean and middle half of {simulation.runs:,} runs, "
        f"feedback in batches of {simulation.batch_size:,}"
    )
    axes.set(ylabel="Value lost" if simulation.is_valued else "Successes lost", ylim=(0, None))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    axes.grid(axis="y", color="#eeeeee")
    axes.set_axisbelow(True)
    axes.legend(loc="upper left")


def _draw_traffic(panels: list[Axes], simulation: Simulation) -> None:
    outcomes = simulation.policies.values()
    arms = list(next(iter(outcomes)).trials)
    by_traffic = sorted(arms, key=lambda arm: -max(outcome.trials[arm] for outcome in outcomes))
    plotted_arms = [arm for arm in arms if arm in by_traffic[: len(_ARM_COLOURS)]]
    labels = [arm if len(arm) <= 30 else f"{arm[:29]}…" for arm in plotted_arms]
    colours = list(_ARM_COLOURS[: len(plotted_arms)])
    if len(arms) > len(plotted_arms):
        labels.append(f"{len(arms) - len(plotted_arms):,} more")
        colours.append(_OTHERS)

    for axes, (name, outcome) in zip(panels, simulation.policies.items(), strict=True):
        shares = np.array([outcome.traffic[arm] for arm in plotted_arms])
        shares = np.vstack([shares, 1 - shares.sum(0)])[: len(labels)]
        layers = axes.stackplot(
            np.r_[0, simulation.steps], np.c_[shares[:, 0], shares], colors=colours, step="pre"
        )
        axes.set(title=name, ylim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.tick_params(labelleft=axes is panels[0])
    panels[0].set_ylabel("Share of traffic")
    title = "Arm" if simulation.arm_sets == 1 else "Arm's rank"
    panels[-1].legend(layers[::-1], labels[::-1], title=title, loc=(1.02, 0))
