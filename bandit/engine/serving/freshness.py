"""When a worker refits a model: once the counts have moved, and as often as its cost allows."""

import math

from bandit.store.schema import ExploreProgress, TableLimits

TOLERANCE = 0.1  # standard errors by which the counts may move before a model is out of date
_MIN_NEW_TRIALS = 20
_REFITS_PER_HALF_LIFE = 20
# An outdated model is refitted in the background between the first two ages, as soon as the
# worker's budget allows. From the third, a request waits for that.
MIN_AGE_SECONDS, MAX_AGE_SECONDS, STALE_SECONDS = 0.1, 0.6, 0.9
REFRESH_SHARE = 0.02  # of a core, for all experiments together
# A large model waits these multiples of its fitting time: for new rewards, and for trials alone.
_REWARD_DELAY_FACTOR, _TRIAL_DELAY_FACTOR = 8, 30
MAX_REWARD_DELAY_SECONDS = 1.2
_MAX_TRIAL_DELAY_SECONDS = 10.0  # for which trials alone wait for the worker's budget
_NO_LIMITS = TableLimits(2**53, 2**53)


class ModelFreshness:
    """Tracks a model of the counts `progress`, read at `read_at` and fitted in `fit_seconds`.

    Times are monotonic.
    """

    def __init__(
        self,
        progress: ExploreProgress,
        read_at: float,
        fit_seconds: float,
        half_life_seconds: float | None,
    ) -> None:
        self._read_at = self._verified_at = read_at
        self._decayed_at = read_at + (half_life_seconds or math.inf) / _REFITS_PER_HALF_LIFE
        self._trials_due_at = read_at + _TRIAL_DELAY_FACTOR * fit_seconds
        self._rewards_due_at = read_at + min(
            _REWARD_DELAY_FACTOR * fit_seconds, MAX_REWARD_DELAY_SECONDS
        )
        _, trial_count, reward_count = progress
        relative_change = TOLERANCE / math.sqrt(reward_count + 1)
        self._limits = TableLimits(
            trial_count + max(_MIN_NEW_TRIALS, int(relative_change * trial_count)),
            reward_count + int(relative_change * reward_count),
        )
        self._reward_limits = TableLimits(_NO_LIMITS.trial_count, self._limits.reward_count)

    def get_limits(self, now: float, budget_at: float) -> TableLimits:
        """Return the counts past which to refit at `now`, given a budget from `budget_at`."""
        if now >= self._trials_due_at:
            if now >= self._decayed_at:
                return TableLimits(-1, -1)
            if now > budget_at or now > self._read_at + _MAX_TRIAL_DELAY_SECONDS:
                return self._limits
        return self._reward_limits if now >= self._rewards_due_at else _NO_LIMITS

    def mark_verified(self, now: float) -> None:
        """Record that the counts were within their limits at `now`."""
        if now >= self._rewards_due_at:
            self._verified_at = max(self._verified_at, now)

    def is_stale(self, now: float) -> bool:
        """Return whether a draw at `now` needs the counts to be checked first."""
        return now > max(self._verified_at, self._rewards_due_at) + STALE_SECONDS

    def is_refit_due(self, now: float, budget_at: float) -> bool:
        """Return whether to refit an outdated model at `now`, given a budget from `budget_at`."""
        age = now - self._read_at
        return age > MAX_AGE_SECONDS or (age > MIN_AGE_SECONDS and now > budget_at)


def charge_refit(budget_at: float, started_at: float, cost_seconds: float) -> float:
    """Return when a worker next has budget, after a refit of `cost_seconds` from `started_at`."""
    budget_at = max(budget_at, started_at) + cost_seconds / REFRESH_SHARE
    return min(budget_at, started_at + 2 * MAX_AGE_SECONDS)
