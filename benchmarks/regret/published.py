"""The simulator against published results.

python -m benchmarks.regret.published bandit-bench
python -m benchmarks.regret.published chapelle-li --feedback-every 10
"""

import argparse
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from simulations import UCB1, History, Textbook, Uniform, World, simulate

# github.com/DataWraith/banditbench, experiment "Uniform"
BANDIT_BENCH = {"textbook": 28.9, "ucb1": 86.8, "uniform": 204.0}
# Chapelle and Li (2011), table 1, by steps between updates
CHAPELLE_LI = {1: 9_105, 10: 9_049, 100: 11_550, 1000: 59_256}


def print_result(name, mean, error, published):
    print(
        f"{name}: {mean:,.1f} ± {error:,.1f}, published {published:,} ({mean / published - 1:+.1%})"
    )


def compare_bandit_bench(runs=20_000):
    world = World(np.random.default_rng(0).random((runs, 10)))
    policies = {"textbook": Textbook(0), "ucb1": UCB1(), "uniform": Uniform()}
    result = simulate(world, policies, horizon=500, runs=runs, batch_size=1)
    for name, outcome in result.policies.items():
        print_result(name, outcome.regret_mean, outcome.regret_se, BANDIT_BENCH[name])
    for name, policy in policies.items():
        regret = measure_shared_stream_regret(policy, runs // 2)
        error = regret.std(ddof=1) / len(regret) ** 0.5
        print_result(f"{name}, its reward streams", regret.mean(), error, BANDIT_BENCH[name])


def measure_shared_stream_regret(policy, runs, steps=500):
    """Bandit Bench seeds arm k's rewards with k, so all its runs share one random stream."""
    rng = np.random.default_rng(0)
    rates = rng.random((10, runs))
    streams = np.array([generate_rust_uniforms(seed, steps) for seed in range(1, 11)])
    history = History(runs)
    history.add_arms(10)
    for _ in range(steps):
        served = policy.serve(history, 1, rng)
        uniforms = np.take_along_axis(streams, history.trials.astype(int), 1)
        history.record(1, served, served * (uniforms < rates), rng)
    return (history.trials * (rates.max(0) - rates)).sum(0)


def generate_rust_uniforms(seed, count):
    """The stream of Rust's `StdRng::seed_from_u64`: ChaCha12 under a key drawn from PCG32."""
    key = []
    for _ in range(8):
        seed = (seed * 6364136223846793005 + 11634580027462260723) % 2**64
        word, rotation = (((seed >> 18) ^ seed) >> 27) % 2**32, seed >> 59
        key.append((word >> rotation | word << (32 - rotation)) % 2**32)
    blocks = -(-count // 8)
    start = np.zeros((16, blocks), np.uint32)
    start[:12] = np.r_[np.frombuffer(b"expand 32-byte k", "<u4"), key][:, None]
    start[12] = np.arange(blocks)
    state = start.copy()
    for round_index in range(12):
        # Even rounds mix the columns of the 4 x 4 state, odd rounds its diagonals.
        a, b, c, d = (4 * row + np.roll(np.arange(4), -row * (round_index % 2)) for row in range(4))
        for x, y, z, rotation in (a, b, d, 16), (c, d, b, 12), (a, b, d, 8), (c, d, b, 7):
            state[x] += state[y]
            mixed = state[z] ^ state[x]
            state[z] = mixed << rotation | mixed >> (32 - rotation)
    return (state + start).T.ravel().view("<u8")[:count] / 2**64


def measure_turnover_regret(options, runs, seed, steps=10**6):
    """Ten arms from Beta(4, 4); at each step, with probability 0.001, a new one replaces one."""
    rng = np.random.default_rng(seed)
    stride = options.arrive_every or options.feedback_every
    rates = rng.beta(4, 4, (10, runs))
    policy, history, regret = Textbook(0), History(runs), np.zeros(runs)
    history.add_arms(10)
    served, successes = pending = np.zeros((2, 10, runs))
    replaced = np.zeros(runs, int)
    for batch_number, arrivals in enumerate(rng.binomial(runs * stride, 0.001, steps // stride), 1):
        for _ in range(arrivals):
            arm, run = rng.integers(10), rng.integers(runs)
            cell = replaced[run] % 10 if options.retire == "oldest" else arm, run
            replaced[run] += 1
            rates[cell] = rng.beta(4, 4)
            history.trials[cell] = history.successes[cell] = served[cell] = successes[cell] = 0
        counts = policy.serve(history, stride, rng)
        regret += (counts * (rates.max(0) - rates)).sum(0)
        served += counts
        successes += rng.binomial(counts.astype(int), rates)
        if batch_number * stride % options.feedback_every == 0:
            history.record(options.feedback_every, served, successes, rng)
            pending[:] = 0
    return regret


def compare_chapelle_li(options, workers=2):
    with ProcessPoolExecutor(workers) as pool:
        futures = [
            pool.submit(measure_turnover_regret, options, options.runs // workers, seed)
            for seed in range(workers)
        ]
    regret = np.concatenate([future.result() for future in futures])
    error = regret.std(ddof=1) / len(regret) ** 0.5
    every = options.feedback_every
    print_result(f"feedback every {every}", regret.mean(), error, CHAPELLE_LI[every])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["bandit-bench", "chapelle-li"])
    parser.add_argument("--feedback-every", type=int, choices=CHAPELLE_LI, default=100)
    parser.add_argument("--runs", type=int, default=20, help="for chapelle-li")
    parser.add_argument("--arrive-every", type=int, help="steps; with the feedback by default")
    parser.add_argument("--retire", choices=["random", "oldest"], default="random")
    options = parser.parse_args()
    if options.source == "bandit-bench":
        compare_bandit_bench()
    else:
        compare_chapelle_li(options)
