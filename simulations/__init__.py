"""What a policy would cost before any traffic is spent, and what one would have earned after.

Reading files (`arm_sets`, `logged`) and plotting (`plot`) are imported by module, since they load
polars and matplotlib. So is `journeys`, which loads the analysis.
"""

from simulations.history import History
from simulations.policies import (
    UCB1,
    EpsilonGreedy,
    Policy,
    Textbook,
    Thompson,
    Uniform,
    deal,
)
from simulations.results import Outcome, Simulation
from simulations.runner import simulate
from simulations.segment_policies import SegmentPolicy, SegmentThompson
from simulations.segment_runner import simulate_segments
from simulations.segment_world import Effect, SegmentWorld
from simulations.world import World, seasonal_decline

__all__ = [
    "UCB1",
    "Effect",
    "EpsilonGreedy",
    "History",
    "Outcome",
    "Policy",
    "SegmentPolicy",
    "SegmentThompson",
    "SegmentWorld",
    "Simulation",
    "Textbook",
    "Thompson",
    "Uniform",
    "World",
    "deal",
    "seasonal_decline",
    "simulate",
    "simulate_segments",
]
