"""Splits a simulation into blocks of runs and executes them on every core.

The blocks and their seeds follow from the job alone, so the number of cores changes no result.
"""

from collections.abc import Mapping
from functools import partial
from itertools import batched, groupby

import numpy as np

from bandit.errors import InvalidInput
from simulations.block import BlockResult, SimulationConfig, run_block
from simulations.parallel import ReportProgress, map_tasks
from simulations.policies import Policy
from simulations.results import Simulation, summarize_blocks
from simulations.true_arms import TrueArms
from simulations.world import World, require_range

MAX_HORIZON = 10**10
MAX_RUNS = 100_000
MAX_BATCHES = 10**7
MAX_WORK = 10**11  # runs x arms x batches, and the number of values drawn

_DEFAULT_BATCHES = 200
_BLOCK_CELLS = 2_500  # runs x arms: enough to amortise numpy's cost per call, and still in cache
_MIN_PARALLEL_WORK = 1_000_000  # by default, a smaller job is not worth starting processes for


def simulate(
    world: World,
    policies: Mapping[str, Policy],
    *,
    horizon: int,
    runs: int,
    batch_size: int | None = None,
    half_life: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    progress: ReportProgress = lambda fraction: None,
) -> Simulation:
    """Run each of `policies` in `world` for `runs` runs of `horizon` steps.

    Policies learn after every `batch_size` steps, by default a 200th of the horizon. `half_life`,
    in steps, decays the cohorts that `Thompson` reads. `seed` alone determines the result, for any
    number of `workers`. `progress` receives the completed fraction.
    """
    config = SimulationConfig(world, horizon, resolve_batch_size(horizon, batch_size), half_life)
    work = validate_job(config, runs, seed, workers)
    if not policies:
        raise InvalidInput("policies must name at least one policy")

    blocks = build_blocks(world, runs, seed)
    tasks = [(policy, *block) for policy in policies.values() for block in enumerate(blocks)]
    if workers is None and work * len(policies) < _MIN_PARALLEL_WORK:
        workers = 1
    results = map_tasks(partial(_run_task, config, seed), tasks, workers, progress)

    by_policy = zip(policies, batched(results, len(blocks), strict=True), strict=True)
    return Simulation(
        horizon=horizon,
        runs=runs,
        batch_size=config.batch_size,
        seed=seed,
        arm_sets=min(len(world.sets), runs),
        is_valued=world.values is not None,
        lai_robbins=world.compute_lai_robbins(horizon),
        steps=config.list_checkpoints(),
        policies={
            name: summarize_blocks(policy_results, world.arms) for name, policy_results in by_policy
        },
    )


def resolve_batch_size(horizon: int, batch_size: int | None) -> int:
    """Return `batch_size` limited to `horizon`, or the default for that horizon."""
    return max(horizon // _DEFAULT_BATCHES, 1) if batch_size is None else min(batch_size, horizon)


def validate_job(config: SimulationConfig, runs: int, seed: int, workers: int | None) -> float:
    """Check `config`, `runs`, `seed` and `workers` against their limits, and return the work."""
    horizon, world = config.horizon, config.world
    require_range("the horizon", horizon, 1, MAX_HORIZON)
    require_range("the number of runs", runs, 1, MAX_RUNS)
    require_range("the batch size", config.batch_size, 1, MAX_HORIZON)
    require_range("the half-life", config.half_life, 1, 100 * MAX_HORIZON)
    require_range("the seed", seed, 0, 2**63 - 1)
    require_range("the number of workers", workers, 1, 4_096)
    require_range("the step of a swap or arrival", world.change_steps, 0, horizon - 1)
    batch_count = -(-horizon // config.batch_size)
    work = runs * len(world.arms) * batch_count
    if batch_count > MAX_BATCHES or work > MAX_WORK:
        raise InvalidInput(
            f"the job is too large: it has {batch_count:,} batches (at most {MAX_BATCHES:,}), and "
            f"runs x arms x batches is {work:.2g} (at most {MAX_WORK:.0g}); use larger batches"
        )
    if world.values is not None:
        value_count = runs * horizon * float(max(map(np.max, world.sets)))
        require_range("with values, runs x horizon x the highest rate", value_count, 0, MAX_WORK)
    return work


def build_blocks(world: World, runs: int, seed: int) -> list[TrueArms]:
    """Split `runs` runs of `world` into blocks. `seed` orders the cycle of its sets."""
    sets = world.parameter_sets
    indices = np.resize(np.random.default_rng(seed).permutation(len(sets)), runs).tolist()
    sizes = list(map(len, world.sets))
    blocks = []
    for arm_count, group in groupby(sorted(indices, key=sizes.__getitem__), sizes.__getitem__):
        members = [sets[index] for index in group]
        block_count = min(-(-len(members) * arm_count // _BLOCK_CELLS), len(members))
        for block in range(block_count):
            block_sets = members[block::block_count]
            # Runs of one set share its memory.
            shared = np.broadcast_to(
                block_sets[0][..., None], (*block_sets[0].shape, len(block_sets))
            )
            parameters = shared if len(sets) == 1 else np.stack(block_sets, axis=-1)
            blocks.append(TrueArms(parameters, world.values is not None, world.goal))
    return blocks


def _run_task(
    config: SimulationConfig,
    seed: int,
    task: tuple[Policy, int, TrueArms],
    report_progress: ReportProgress,
) -> BlockResult:
    policy, block_index, arms = task
    rng = np.random.Generator(np.random.SFC64([seed, block_index]))
    return run_block(config, policy, arms, rng, report_progress)
