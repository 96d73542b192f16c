"""The whole explore, freeze and confirm protocol, beside other ways to reach a decision."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

import numpy as np

from bandit import limits
from bandit.errors import InvalidInput
from bandit.experiment import Plan
from bandit.policy.arrays import Floats
from bandit.validation import format_choices
from simulations.approaches import Approach, Decisions, JourneyConfig, run_approaches
from simulations.block import SimulationConfig
from simulations.parallel import ReportProgress, map_tasks
from simulations.returning import Population
from simulations.runner import build_blocks, resolve_batch_size, validate_job
from simulations.true_arms import TrueArms
from simulations.world import World

APPROACHES: tuple[Approach, ...] = get_args(Approach)
_MIN_MDE = 1e-6
_BLOCK_RUNS = 250  # a test takes milliseconds, so small blocks spread better over the cores


@dataclass(frozen=True, kw_only=True)
class ApproachResult:
    """How one approach did. A share is None where no run gave it a chance to happen."""

    units_mean: float  # until the decision
    regret_mean: float  # reward lost until the decision
    regret_per_unit_after: float  # how far the arm that then serves falls short of the best
    ships: float
    wrong_ships: float  # of all runs: the arm that ships is no better than control
    missed_winners: float | None  # of runs with an arm worth shipping: no such arm ships
    reported: int  # runs that report a challenger's effect, over which the rest are taken
    ships_of_reported: float | None
    bias: float | None  # the reported effect minus the true one
    bias_of_shipped: float | None
    coverage: float | None  # the interval holds the true effect


@dataclass(frozen=True, kw_only=True)
class Journeys:
    runs: int
    horizon: int
    seed: int
    design: str
    mde: float
    practical_effect: float
    approaches: dict[str, ApproachResult]


def simulate_journeys(
    world: World,
    plan: Plan,
    *,
    horizon: int,
    runs: int,
    batch_size: int | None = None,
    uniform_share: float = 0.01,
    winner_share: float = 0.5,
    approaches: Sequence[Approach] = APPROACHES,
    peek: bool = False,
    population: Population | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: ReportProgress = lambda fraction: None,
) -> Journeys:
    """Explore for `horizon` steps, freeze the leader, and confirm it under `plan`.

    Control is the first arm, or a random one where the world has many sets. With `peek` the report
    is read after every period, which is slower and changes no result. The tests run on a returning
    `population` if one is given.
    """
    simulation_config = SimulationConfig(
        world, horizon, resolve_batch_size(horizon, batch_size), None
    )
    validate_job(simulation_config, runs, seed, workers)
    _validate_journey(world, plan, winner_share, approaches)
    if population and world.values is not None:
        raise InvalidInput("a returning population takes rates, not values")
    config = JourneyConfig(
        plan, horizon, simulation_config.batch_size, uniform_share, winner_share, peek, population
    )

    blocks = [
        arms.select_arms(runs=slice(start, start + _BLOCK_RUNS))
        for arms in build_blocks(world, runs, seed)
        for start in range(0, arms.rates.shape[1], _BLOCK_RUNS)
    ]
    if len(world.sets) > 1:  # their arms come best first
        rng = np.random.default_rng(seed)
        blocks = [arms.reorder_arms(rng.random(arms.rates.shape).argsort(0)) for arms in blocks]
    run_task = partial(_run_block, config, tuple(approaches), seed)
    results = map_tasks(run_task, list(enumerate(blocks)), workers, progress)

    practical_effect = plan.mde if plan.practical_effect is None else plan.practical_effect
    gain_lasts = population is None or population.gain == "lasting"
    return Journeys(
        runs=runs,
        horizon=horizon,
        seed=seed,
        design=plan.design,
        mde=plan.mde,
        practical_effect=practical_effect,
        approaches={
            name: _summarize_decisions(
                [block[name] for block in results], blocks, practical_effect, gain_lasts
            )
            for name in approaches
        },
    )


def get_default_mde(world: World) -> float:
    """Return a tenth of control's mean in `world`, or of all arms' where any may be control."""
    return max(float(f"{_get_control_means(world).mean() / 10:.3g}"), _MIN_MDE)


def _get_control_means(world: World) -> Floats:
    rates, values, _ = np.concatenate(world.parameter_sets, axis=1)
    return np.asarray(rates * values)[: 1 if len(world.sets) == 1 else None]


def _validate_journey(
    world: World, plan: Plan, winner_share: float, approaches: Sequence[Approach]
) -> None:
    if world.delay or world.drift or world.change_steps:
        raise InvalidInput("a journey's world must have no delay, drift, swap or late arm")
    if not limits.MIN_WEIGHT <= winner_share <= 1 - limits.MIN_WEIGHT:
        raise InvalidInput(f"the winner's share must lie between 0 and 1, not {winner_share:g}")
    control_means = _get_control_means(world)
    headroom = 1 - control_means.max() if world.goal == "higher" else control_means.min()
    if world.values is None and plan.mde >= headroom:
        raise InvalidInput(f"control's rate leaves no room for an mde of {plan.mde:g}")
    if plan.mde < _MIN_MDE:
        raise InvalidInput(f"the mde must be at least {_MIN_MDE:g}, not {plan.mde:g}")
    if not approaches or set(approaches) - set(APPROACHES):
        raise InvalidInput(
            f"name one or more approaches ({format_choices(APPROACHES)}), not {list(approaches)}"
        )
    if "abn" in approaches and len(world.arms) > limits.TESTED_ARMS:
        raise InvalidInput(
            f"a plain A/B/n test takes at most {limits.TESTED_ARMS} arms, not {len(world.arms):,}"
        )


def _run_block(
    config: JourneyConfig,
    approaches: tuple[Approach, ...],
    seed: int,
    block: tuple[int, TrueArms],
    report_progress: ReportProgress,
) -> dict[Approach, Decisions]:
    index, arms = block
    decisions = run_approaches(config, approaches, arms, [seed, index])
    report_progress(1)
    return decisions


def _summarize_decisions(
    results: list[Decisions], blocks: list[TrueArms], practical_effect: float, gain_lasts: bool
) -> ApproachResult:
    columns = []
    for decisions, arms in zip(results, blocks, strict=True):
        gains, gaps = arms.sign * (arms.means - arms.means[0]), arms.gaps
        true_gain = gains[decisions.arm, np.arange(len(decisions.arm))]
        costs = decisions.trials.sum(0), (decisions.trials * gaps).sum(0)
        reported = decisions.effect, decisions.low, decisions.high
        columns.append([*costs, gains.max(0), true_gain, decisions.ships, *reported])
    units, regret, best_gain, true_gain, shipped, effect, low, high = np.concatenate(
        columns, axis=1
    )
    true_effect = blocks[0].sign * true_gain
    best_gain, true_gain = best_gain * gain_lasts, true_gain * gain_lasts
    ships, reports = shipped > 0, np.isfinite(effect)

    def is_practical(gain: Floats) -> np.ndarray:
        return (gain > 0) & (gain >= practical_effect * (1 - 1e-9))

    return ApproachResult(
        units_mean=float(units.mean()),
        regret_mean=float(regret.mean()),
        regret_per_unit_after=float((best_gain - true_gain * ships).mean()),
        ships=float(ships.mean()),
        wrong_ships=float((ships & (true_gain <= 0)).mean()),
        missed_winners=_compute_mean_where(
            ~(ships & is_practical(true_gain)), is_practical(best_gain)
        ),
        reported=int(reports.sum()),
        ships_of_reported=_compute_mean_where(ships, reports),
        bias=_compute_mean_where(effect - true_effect, reports),
        bias_of_shipped=_compute_mean_where(effect - true_effect, reports & ships),
        coverage=_compute_mean_where(~((true_effect < low) | (true_effect > high)), reports),
    )


def _compute_mean_where(values: np.ndarray, mask: np.ndarray) -> float | None:
    return float(values[mask].mean()) if mask.any() else None
