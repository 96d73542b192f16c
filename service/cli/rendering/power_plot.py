"""A plan as a picture: power against the number of units, and against the true effect."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from bandit.analysis.formatting import format_number
from bandit.analysis.power import Sizing
from bandit.errors import InvalidInput
from bandit.stats import Design


def plot_power(design: Design, sizing: Sizing, path: Path) -> None:
    """Save the picture in the format that `path` ends with."""
    n, mde = sizing.n_by_arm[0], sizing.mde

    def compute_power(effect: float, units: float) -> float:
        try:
            return design.power(effect, units)
        except InvalidInput:  # the curve ends where the rate or the size is impossible
            return np.nan

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    by_size, by_effect = figure.subplots(1, 2, sharey=True)
    scales = np.linspace(0.01, 2, 200)
    by_size.plot(scales * sizing.n_total, [compute_power(mde, scale * n) for scale in scales])
    by_size.set(xlabel="Units in all arms", ylabel="Power", ylim=(0, 1.02))
    by_size.set_title(f"For an effect of {format_number(mde, signed=True)}", loc="left")
    by_size.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_size.yaxis.set_major_formatter(PercentFormatter(1))
    by_effect.plot(scales * mde, [compute_power(scale * mde, n) for scale in scales])
    by_effect.set(xlabel="True effect")
    by_effect.set_title(f"With {sizing.n_total:,} units", loc="left")
    for axes, planned in ((by_size, sizing.n_total), (by_effect, mde)):
        point = (planned, sizing.power)
        axes.plot(*point, "o", color="black")
        axes.annotate(f"{sizing.power:.0%}", point, xytext=(6, -12), textcoords="offset points")
        axes.set_xlim(0, 2 * planned)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.grid(color="#eeeeee")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)
