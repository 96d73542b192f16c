"""Runs one policy on one block of runs, batch by batch."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from bandit.errors import InvalidInput
from bandit.policy.arrays import Floats, Ints
from simulations.history import History
from simulations.parallel import ReportProgress
from simulations.policies import Policy
from simulations.true_arms import TrueArms
from simulations.world import World

_CHECKPOINT_COUNT = 200
FINAL_SHARE = 0.05  # the share of a run's steps that determines its final arm


@dataclass(frozen=True)
class SimulationConfig:
    """What all the runs of a simulation have in common."""

    world: World
    horizon: int
    batch_size: int
    half_life: float | None

    def list_checkpoints(self) -> Ints:
        """Return the steps after which results are recorded: whole batches, evenly spread."""
        batch_count = -(-self.horizon // self.batch_size)
        numbers = np.arange(1, _CHECKPOINT_COUNT + 1)
        ends = np.unique(-(-numbers * batch_count // _CHECKPOINT_COUNT))
        return np.minimum(ends * self.batch_size, self.horizon)

    def iterate_batches(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield the batches from step `start` to `stop`. One ends early where the arms change."""
        for change in [*(step for step in self.world.change_steps if start < step < stop), stop]:
            while start < change:
                end = min(change, start - start % self.batch_size + self.batch_size)
                yield start, end
                start = end


@dataclass(frozen=True)
class BlockResult:
    regret: Floats  # (checkpoints, runs), cumulative
    trials: Floats  # (checkpoints, arms), cumulative, summed over the runs
    ends_on_best: Floats  # (runs,); a fraction where arms tie for the most traffic
    even_regret: Floats  # (runs,), the expected regret of an even split
    reward: Floats  # (runs,), the expected reward of the trials served


def run_block(
    config: SimulationConfig,
    policy: Policy,
    arms: TrueArms,
    rng: np.random.Generator,
    report_progress: ReportProgress,
) -> BlockResult:
    """Run a copy of `policy` against `arms` under `config`, with all draws taken from `rng`."""
    world, checkpoints = config.world, config.list_checkpoints().tolist()
    arm_count, run_count = arms.rates.shape
    policy = copy.deepcopy(policy)
    history = History(
        run_count, world.delay, config.half_life, goal=world.goal, is_valued=arms.is_valued
    )
    # In order of arrival, the arms that are present are always the first rows.
    arrival_steps = world.get_arrival_steps(arm_count)
    order = arrival_steps.argsort(kind="stable")
    arms, change_steps = arms.select_arms(order), {0, *world.change_steps}

    regret = np.zeros((len(checkpoints), run_count))
    trials = np.zeros((len(checkpoints), arm_count))
    total_regret, even_regret, best_reward = np.zeros((3, run_count))
    earlier_trials = np.zeros((arm_count, run_count))
    for index, checkpoint in enumerate(checkpoints):
        first_step = history.step
        for start, stop in config.iterate_batches(first_step, checkpoint):
            if start in change_steps:
                if start == world.swap_at:
                    arms = arms.reverse_ranks()
                if new_arm_count := np.count_nonzero(arrival_steps == start):
                    history.add_arms(int(new_arm_count))
            if start in change_steps or world.drift:
                # These rates hold until the next change, or for this batch alone under drift.
                later_steps = (step for step in world.change_steps if step > start)
                end = stop if world.drift else next(later_steps, config.horizon)
                level = world.compute_level(start, stop, config.horizon)
                current = arms.select_arms(slice(len(history.trials))).scale_rates(level)
                rates, gaps = current.rates, current.gaps
                draw_values = partial(current.draw_values, rng=rng)
                even_regret += (end - start) * gaps.mean(0)
                best_reward += (end - start) * (current.means[0] + arms.sign * gaps[0])

            steps = stop - start
            served = policy.serve(history, steps, rng)
            if start == first_step:
                _validate_served(served, steps, rates.shape)
            total_regret += np.einsum("kr,kr->r", served, gaps)
            successes = _draw_successes(served, rates, steps, rng)
            history.record(steps, served, successes, rng, draw_values)

        present_count = len(history.trials)
        regret[index] = total_regret
        trials[index, order[:present_count]] = history.trials.sum(1)
        if checkpoint <= (1 - FINAL_SHARE) * config.horizon:
            earlier_trials[:present_count] = history.trials
        report_progress(checkpoint / config.horizon)

    final_trials = history.trials - earlier_trials
    most_served = final_trials == final_trials.max(0)
    ends_on_best = (most_served & (gaps == 0)).sum(0) / most_served.sum(0)
    reward = best_reward - arms.sign * total_regret
    return BlockResult(regret, trials, ends_on_best, even_regret, reward)


def _draw_successes(served: Floats, rates: Floats, steps: int, rng: np.random.Generator) -> Floats:
    if steps == 1:
        return served * (rng.random(rates.shape[1]) < rates)
    return rng.binomial(served.astype(np.int64), rates).astype(np.float64)


def _validate_served(served: Floats, steps: int, shape: tuple[int, ...]) -> None:
    is_whole = served.shape == shape and (served == np.floor(np.abs(served))).all()
    if not is_whole or (served.sum(0) != steps).any():
        raise InvalidInput(
            f"a policy must return whole counts shaped {shape} that add up to {steps} in each run"
        )
