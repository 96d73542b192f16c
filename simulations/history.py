"""What a policy has observed so far, kept by cohort under the server's cohort rule."""

import math
from collections.abc import Callable

import numpy as np

from bandit.cohort_rule import COHORT_RULE
from bandit.metric import Goal
from bandit.policy import HALF_LIVES_KEPT, compute_decay_weights
from bandit.policy.arrays import Floats

# Maps counts of successes to their totals and sums of squares, stacked on a new first axis.
type DrawValues = Callable[[Floats], Floats]

_TRIALS, _SUCCESSES = 0, 1  # indices of statistics; a valued history adds totals and squares


class History:
    """A block of runs, side by side.

    Policies read `step`, `goal`, `get_cohort_statistics()`, and the sums `trials`, `successes`,
    `totals` and `squares`, which are shaped (arms, runs) and gain a row when an arm arrives. A
    trial counts at once, and its success at the end of the batch in which it arrives.
    """

    def __init__(
        self,
        runs: int,
        delay: float = 0,
        half_life: float | None = None,
        *,
        goal: Goal = "higher",
        is_valued: bool = False,
    ) -> None:
        self.step, self.goal, self.is_valued = 0, goal, is_valued
        self._delay, self._half_life = delay, half_life
        statistic_count = 4 if is_valued else 2
        self._set_sums(np.zeros((statistic_count, 0, runs)))
        # Shaped (statistics, cohorts, arms, runs). The last cohort is open.
        self._cohorts = np.zeros((statistic_count, 0, 0, runs))
        self._undelivered = np.zeros((0, 0, runs))  # successes, by cohort
        self._start_steps: list[int] = []
        self._cohort_count = 0  # including the cohorts that have been merged
        self._change_step = 0  # when the arms last changed

    def add_arms(self, count: int) -> None:
        """Append `count` arms that have no trials."""
        padding = [(0, 0), (0, count), (0, 0)]
        self._set_sums(np.pad(self._sums, padding))
        self._cohorts = np.pad(self._cohorts, [(0, 0), *padding])
        self._undelivered = np.pad(self._undelivered, padding)
        self._change_step = self.step

    def record(
        self,
        steps: int,
        served: Floats,
        successes: Floats,
        rng: np.random.Generator,
        draw_values: DrawValues | None = None,
    ) -> None:
        """Add a batch of `steps`, with its `served` trials and their eventual `successes`.

        `rng` draws the delays. A valued history gets each success's value from `draw_values`.
        """
        if self._is_cohort_closed():
            self._open_cohort()
        self.step += steps
        self._sums[_TRIALS] += served
        self._cohorts[_TRIALS, -1] += served
        cohorts: slice | np.ndarray = slice(-1, None)
        arrived = successes[None]
        if self._delay:
            cohorts, arrived = self._deliver_successes(steps, successes, rng)
        rewards = arrived[None]
        if self.is_valued and draw_values:
            rewards = np.concatenate([rewards, draw_values(arrived)])
        self._cohorts[_SUCCESSES:, cohorts] += rewards
        self._sums[_SUCCESSES:] += rewards.sum(1)

    def get_cohort_statistics(self) -> Floats:
        """Return trials, successes and, if valued, totals and squares, decayed by any half-life.

        The shape is (statistics, cohorts, arms, runs).
        """
        if self._half_life is None or not self._start_steps:
            return self._cohorts
        ages = self.step - np.array([*self._start_steps[1:], self.step], np.float64)
        return self._cohorts * compute_decay_weights(ages, self._half_life)[:, None, None]

    def _set_sums(self, sums: Floats) -> None:
        self._sums = sums
        self.trials, self.successes = sums[:2]
        self.totals, self.squares = sums[2:] if self.is_valued else (self.successes,) * 2

    def _is_cohort_closed(self) -> bool:
        if not self._start_steps:
            return True
        rule, start = COHORT_RULE, self._start_steps[-1]
        size = self.step - start  # a step is one trial and one unit of time
        if self._half_life and size >= self._half_life / rule.cohorts_per_half_life:
            return True
        if self._cohort_count > rule.soft_max_cohorts and size < rule.min_share * self.step:
            return False
        max_size = max(rule.min_trials, rule.growth * (self.step - self._change_step))
        return self._change_step > start or size >= max_size

    def _open_cohort(self) -> None:
        self._start_steps.append(self.step)
        self._cohort_count += 1
        if self._half_life:
            # Expired cohorts merge into one, which still receives their late rewards.
            cutoff = self.step - HALF_LIVES_KEPT * self._half_life
            merged = max(sum(end < cutoff for end in self._start_steps[1:]) - 1, 0)
            del self._start_steps[1 : merged + 1]
            if merged:
                self._cohorts[:, merged] += self._cohorts[:, :merged].sum(1)
                self._undelivered[merged] += self._undelivered[:merged].sum(0)
                self._cohorts = self._cohorts[:, merged:]
                self._undelivered = self._undelivered[merged:]
        self._cohorts = np.concatenate([self._cohorts, np.zeros_like(self._sums)[:, None]], 1)
        self._undelivered = np.concatenate([self._undelivered, np.zeros_like(self._sums[:1])])

    def _deliver_successes(
        self, steps: int, successes: Floats, rng: np.random.Generator
    ) -> tuple[np.ndarray, Floats]:
        """Return the cohorts that may receive successes in this batch, and how many each does."""
        arrival_probability = -math.expm1(-steps * math.log1p(1 / self._delay))
        cohorts = np.flatnonzero(np.append(self._undelivered[:-1].any((1, 2)), True))
        arrived = rng.binomial(self._undelivered[cohorts].astype(np.int64), arrival_probability)
        self._undelivered[cohorts] -= arrived

        # The probability of missing the batch's end, averaged over the steps of the batch.
        late_probability = min(self._delay * arrival_probability / steps, 1)
        late = rng.binomial(successes.astype(np.int64), late_probability)
        self._undelivered[-1] += late
        delivered = arrived.astype(np.float64)
        delivered[-1] += successes - late
        return cohorts, delivered
