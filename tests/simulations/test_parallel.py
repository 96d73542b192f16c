import subprocess
import sys

import pytest

from bandit.errors import InvalidInput
from simulations.parallel import map_tasks

SCRIPT = """
import multiprocessing
multiprocessing.set_start_method("forkserver")
from simulations import Uniform, World, simulate

class Even(Uniform):
    pass

print("started")
world = World([0.1, 0.3], drift=lambda progress: 2 * progress)
fractions = []
for workers in 1, 2:
    result = simulate(
        world, {"a": Even(), "b": Even()}, horizon=1000, runs=1000, batch_size=100,
        workers=workers, progress=fractions.append,
    )
    print(result.policies["b"].regret_mean, fractions[-1])
"""


def test_script_needs_no_main_guard_and_may_pass_lambdas(tmp_path):
    path = tmp_path / "script.py"
    path.write_text(SCRIPT)
    process = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stderr) == (0, "")
    started, in_process, in_workers = process.stdout.splitlines()
    assert (started, in_workers) == ("started", in_process)
    assert list(map(float, in_workers.split())) == pytest.approx([100, 1], rel=0.01)


def test_error_in_a_worker_reaches_the_caller():
    def fail_task(task, report_progress):
        raise InvalidInput(f"task {task} is invalid")

    with pytest.raises(InvalidInput, match="is invalid"):
        map_tasks(fail_task, [1, 2], 2, lambda fraction: None)
