"""Simulates policies in a `SegmentWorld`, one request at a time and one run per task."""

import copy
from collections.abc import Mapping
from functools import partial
from itertools import batched

import numpy as np

from bandit.errors import InvalidInput
from bandit.policy.arrays import Floats, Ints, sum_by_index
from simulations.block import FINAL_SHARE, BlockResult, SimulationConfig
from simulations.history import History
from simulations.parallel import ReportProgress, map_tasks
from simulations.results import Simulation, summarize_blocks
from simulations.runner import resolve_batch_size, validate_job
from simulations.segment_policies import SegmentPolicy, UniformSlates
from simulations.segment_world import SegmentWorld
from simulations.true_arms import TrueArms
from simulations.world import require_range

MAX_ITEMS = 10**10  # runs x horizon x slate size
MAX_BATCH_ITEMS = 5_000_000


def simulate_segments(
    world: SegmentWorld,
    policies: Mapping[str, SegmentPolicy],
    *,
    horizon: int,
    runs: int,
    batch_size: int | None = None,
    half_life: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: ReportProgress = lambda fraction: None,
) -> Simulation:
    """Run each of `policies` in `world` for `runs` runs of `horizon` requests.

    `batch_size`, `half_life`, `seed`, `workers` and `progress` are as in `simulate`. Regret is
    against each cell's best arm or slate, and traffic is counted at position 0.
    """
    batch_size = resolve_batch_size(horizon, batch_size)
    config = SimulationConfig(world.world, horizon, batch_size, half_life)
    validate_job(config, runs, seed, workers)
    require_range("runs x horizon x slate size", runs * horizon * world.slate_size, 1, MAX_ITEMS)
    require_range("batch size x slate size", batch_size * world.slate_size, 1, MAX_BATCH_ITEMS)
    if not policies:
        raise InvalidInput("policies must name at least one policy")

    tasks = [(policy, [seed, run]) for policy in policies.values() for run in range(runs)]
    results = map_tasks(partial(_run_policy, world, config), tasks, workers, progress)
    by_policy = zip(policies, batched(results, runs, strict=True), strict=True)
    return Simulation(
        horizon=horizon,
        runs=runs,
        batch_size=batch_size,
        seed=seed,
        arm_sets=1,
        is_valued=world.world.values is not None,
        lai_robbins=None,
        steps=config.list_checkpoints(),
        policies={
            name: summarize_blocks(policy_results, world.world.arms)
            for name, policy_results in by_policy
        },
    )


def _run_policy(
    world: SegmentWorld,
    config: SimulationConfig,
    task: tuple[SegmentPolicy, list[int]],
    report_progress: ReportProgress,
) -> BlockResult:
    policy, rng = copy.deepcopy(task[0]), np.random.default_rng(task[1])
    base, checkpoints = world.world, config.list_checkpoints().tolist()
    arrival_steps = base.get_arrival_steps(len(base.arms))
    order = arrival_steps.argsort(kind="stable")  # the arms that are present are the first rows
    arms = world.build_true_arms().select_arms(order)
    history = History(
        arms.rates.shape[1], base.delay, config.half_life, goal=base.goal, is_valued=arms.is_valued
    )
    regret, trials = np.zeros((len(checkpoints), 1)), np.zeros((len(checkpoints), len(order)))
    best_reward, even_reward, reward = np.zeros((3, 1))
    earlier_trials = np.zeros((len(order), len(world.cells)))
    for index, checkpoint in enumerate(checkpoints):
        for start, stop in config.iterate_batches(history.step, checkpoint):
            if start == base.swap_at:
                arms = arms.reverse_ranks()
            if new_arm_count := np.count_nonzero(arrival_steps == start):
                history.add_arms(int(new_arm_count))
            level = base.compute_level(start, stop, config.horizon)
            current = arms.select_arms(slice(len(history.trials))).scale_rates(level)
            cells = rng.choice(len(world.cells), stop - start, p=world.cell_shares)
            slates = policy.select_arms(world, history, cells, rng)
            _validate_slates(slates, (len(cells), world.slate_size), len(history.trials))
            # Position 0 has the highest bias, so it ranks the arms of each cell.
            scores = current.sign * current.means[:, :: world.slate_size]
            best_slates = np.argsort(-scores.T)[:, : world.slate_size]
            even_slates = UniformSlates().select_arms(world, history, cells, rng)
            best_reward += _compute_reward(world, current, cells, best_slates[cells])
            even_reward += _compute_reward(world, current, cells, even_slates)
            reward += _compute_reward(world, current, cells, slates)
            served, successes = _draw_outcomes(world, current, cells, slates, rng)
            history.record(
                len(cells), served, successes, rng, partial(current.draw_values, rng=rng)
            )

        first_trials = history.trials[:, :: world.slate_size]
        regret[index] = arms.sign * (best_reward - reward)
        trials[index, order[: len(first_trials)]] = first_trials.sum(1)
        if checkpoint <= (1 - FINAL_SHARE) * config.horizon:
            earlier_trials[: len(first_trials)] = first_trials
        report_progress(checkpoint / config.horizon)

    most_served = (first_trials - earlier_trials).argmax(0)
    is_best = np.take_along_axis(scores, most_served[None], 0) == scores.max(0)
    even_regret = arms.sign * (best_reward - even_reward)
    return BlockResult(regret, trials, is_best @ world.cell_shares, even_regret, reward)


def _index_items(world: SegmentWorld, arms: TrueArms, cells: Ints, slates: Ints) -> Ints:
    """Return the flat index into `arms.rates` of each item of `slates`, served to `cells`."""
    strata = cells[:, None] * world.slate_size + np.arange(world.slate_size)
    return np.asarray(slates * arms.rates.shape[1] + strata)


def _compute_reward(world: SegmentWorld, arms: TrueArms, cells: Ints, slates: Ints) -> float:
    """Return the expected total reward of serving `slates` to `cells`."""
    means = arms.means.take(_index_items(world, arms, cells, slates))
    return float((1 - (1 - means).prod(1)).sum() if world.cascade else means.sum())


def _draw_outcomes(
    world: SegmentWorld, arms: TrueArms, cells: Ints, slates: Ints, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the trials and the successes of serving `slates` to `cells`, shaped like the rates."""
    items = _index_items(world, arms, cells, slates)
    is_success = rng.random(items.shape) < arms.rates.take(items)
    if world.cascade:
        is_success &= is_success.cumsum(1) == 1
    trials, successes = (
        sum_by_index(items.ravel(), weights.ravel(), arms.rates.size).reshape(arms.rates.shape)
        for weights in (np.ones(items.shape), is_success.astype(np.float64))
    )
    return trials, successes


def _validate_slates(slates: Ints, shape: tuple[int, int], arm_count: int) -> None:
    is_in_range = slates.shape == shape and 0 <= slates.min() <= slates.max() < arm_count
    if not is_in_range or (np.diff(np.sort(slates)) == 0).any():
        raise InvalidInput(
            f"a policy must return arms from 0 to {arm_count - 1}, shaped {shape} and distinct "
            "within each row"
        )
