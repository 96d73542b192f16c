"""Other contextual bandits, as policies of the segment simulator."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

_UNIFORM_SHARE = 0.01


def _mix_uniform_share(arms, arm_count, rng):
    is_uniform = rng.random(len(arms)) < _UNIFORM_SHARE
    return np.where(is_uniform, rng.integers(arm_count, size=len(arms)), arms)[:, None]


class PerCellThompson:
    """An independent textbook bandit in each cell."""

    def select_arms(self, world, history, cells, rng):
        successes, trials = history.successes[:, cells], history.trials[:, cells]
        arms = rng.beta(1 + successes, 1 + trials - successes).argmax(0)
        return _mix_uniform_share(arms, len(trials), rng)


@dataclass(frozen=True)
class LinUcb:
    """Disjoint LinUCB (Li, Chu, Langford and Schapire, 2010) on one-hot segment values."""

    alpha: float

    def select_arms(self, world, history, cells, rng):
        one_hot = [np.eye(column.max() + 1)[column] for column in world.cells.T]
        features = np.hstack([np.ones((len(world.cells), 1)), *one_hot])
        grams = (features.T * history.trials[:, None]) @ features + np.eye(features.shape[1])
        projected = features @ np.linalg.inv(grams)
        means = np.matvec(projected, history.successes @ features)
        bounds = means + self.alpha * np.sqrt(np.vecdot(projected, features))
        tie_breaks = 1e-9 * rng.random((len(bounds), len(cells)))
        return _mix_uniform_share((bounds[:, cells] + tie_breaks).argmax(0), len(bounds), rng)


@dataclass
class VowpalWabbit:
    """`--cb_explore_adf` with `options`. Rewards must arrive within their batch."""

    options: str

    def select_arms(self, world, history, cells, rng):
        from vowpalwabbit import Workspace

        arm_count = len(history.trials)
        contexts = [
            "shared |U " + " ".join(f"{segment}={value}" for segment, value in enumerate(cell))
            for cell in world.cells.tolist()
        ]
        actions = [f"|A arm={arm}" for arm in range(arm_count)]
        if history.step == 0:
            self._model = None
        # The native driver reads a file several times faster than Python can pass examples.
        with tempfile.TemporaryDirectory() as directory:
            data, model = Path(directory, "data"), Path(directory, "model")
            options = f"--cb_explore_adf -q UA -b 14 {self.options}"
            if self._model:
                model.write_bytes(self._model)
                data.write_text(self._format_last_batch(history, contexts, actions, rng))
                options += f" -i {model} -d {data}"
            workspace = Workspace(f"{options} --quiet")
            weights = np.array([workspace.predict([context, *actions]) for context in contexts])
            workspace.save(model)
            workspace.finish()
            self._model = model.read_bytes()
        self._weights = weights / weights.sum(1, keepdims=True)
        self._trials, self._successes = history.trials.copy(), history.successes.copy()
        bounds = self._weights.cumsum(1)[cells, :-1]
        return (bounds <= rng.random((len(cells), 1))).sum(1, keepdims=True)

    def _format_last_batch(self, history, contexts, actions, rng):
        successes = history.successes - self._successes
        failures = history.trials - self._trials - successes
        examples = []
        for cost, counts in ((-1, successes), (0, failures)):
            for arm, cell in zip(*np.nonzero(counts), strict=True):
                lines = [contexts[cell], *actions]
                lines[arm + 1] = f"0:{cost}:{self._weights[cell, arm]:.6g} {actions[arm]}"
                examples += ["\n".join(lines) + "\n\n"] * int(counts[arm, cell])
        rng.shuffle(examples)
        return "".join(examples)
