"""Measures what SAC and DQN learn, and what their replay buffer costs, for docs/results.md.

    python -m scripts.benchmarks.off_policy_benchmark scores [--only=CartPole] [--seeds=0,1,2]
    python -m scripts.benchmarks.off_policy_benchmark settings | priorities | frames

Each run has a process of its own. Its time includes start-up and evaluation.
"""

import dataclasses
import functools
import os
import statistics
import time
from typing import Any

import gymnasium
import numpy as np
from absl import app, flags

import rlkit
from rlkit.experience.priorities import Priorities
from scripts.benchmarks.measuring import (
    CORE,
    SEEDS,
    chosen_part,
    isolated,
    print_row,
    resident_gigabytes,
)
from scripts.examples.minatar import minatar
from scripts.examples.tasks import BitFlipping

_ONLY = flags.DEFINE_string("only", "", "Runs just the rows whose name holds this text.")


@dataclasses.dataclass(frozen=True)
class Row:
    algo: str
    env: Any
    steps: int
    config: str | None = None

    @property
    def name(self) -> str:
        return f"{self.config or self.algo}, {getattr(self.env, '__name__', self.env)}"


ROWS = [
    Row("SAC", "Pendulum-v1", 10_000),
    Row("SAC", "HalfCheetah-v5", 300_000, "sac_mujoco"),
    Row("SAC", "Hopper-v5", 300_000, "sac_hopper"),
    Row("SAC", "HalfCheetah-v5", 100_000, "sac_few_steps"),
    Row("SAC", "Walker2d-v5", 100_000, "sac_few_steps"),
    Row("SAC", "highway_env:parking-v0", 100_000, "sac_parking"),
    Row("DQN", "CartPole-v1", 60_000),
    Row("DQN", "LunarLander-v3", 200_000, "dqn_lunarlander"),
    Row("DQN", minatar, 2_000_000, "dqn_minatar"),
    Row("DQN", BitFlipping, 300_000, "dqn_bits"),
]
_CHEAPER: dict[str, Any] = {"critic_hidden_sizes": [128, 128], "updates_per_step": 2}
_CHEAPER |= {"initial_temperature": 1, "warmup_steps": 10_000}
_COMMON: list[dict[str, Any]] = [
    {},
    {"updates_per_step": 1},
    {"pessimism": 1},
    {"normalize_critic": True},
]
CHANGES = {
    "HalfCheetah-v5": [*_COMMON, {"n_step_needs_termination": False}],
    "Walker2d-v5": [*_COMMON, {"n_step": 1}],
}


def score(row: Row, seed: int) -> float:
    """The last policy's success rate, if the env has one, or else its mean return."""
    with getattr(rlkit, row.algo)(row.env, row.config, seed) as agent:
        policy = agent.train(row.steps, progress=False).policy
    result = rlkit.evaluate(policy, row.env, 100, seed)
    return result.mean if result.success_rate is None else result.success_rate


def scores() -> None:
    for row in (row for row in ROWS if _ONLY.value in row.name):
        runs = [isolated(functools.partial(score, row, int(seed))) for seed in SEEDS.value]
        each = ", ".join(f"{run.value:.4g}" for run in runs)
        mean = f"{statistics.fmean(run.value for run in runs):.4g}"
        print_row(
            row.name, f"{row.steps:,}", mean, each, ", ".join(f"{x.seconds:.0f}" for x in runs)
        )


def _early_return(env: str, seed: int, changes: dict[str, Any]) -> float:
    with rlkit.SAC(env, "sac_few_steps", seed, **_CHEAPER | changes) as agent:
        policy = agent.train(50_000, progress=False).policy
    return rlkit.evaluate(policy, env, 20, seed).mean


def settings() -> None:
    """What one setting does to a cheaper form of `sac_few_steps`, in 50,000 steps."""
    for env in (env for env in CHANGES if _ONLY.value in env):
        for changes in CHANGES[env]:
            jobs = (functools.partial(_early_return, env, int(x), changes) for x in SEEDS.value)
            cells = (f"{run.value:,.0f} in {run.seconds:.0f} s" for run in map(isolated, jobs))
            print_row(env, changes, *cells)


class Noise(rlkit.ArrayEnvs):
    """Pendulum's spaces. It fills a buffer at once."""

    observation_space = gymnasium.spaces.Box(-9, 9, (3,), np.float32)
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, count: int) -> None:
        self._rng = np.random.default_rng(0)

    def reset(self, rows: Any, seeds: Any) -> Any:
        return self._rng.standard_normal((len(rows), 3), np.float32)

    def step(self, rows: Any, actions: Any) -> Any:
        never = np.zeros(len(rows), bool)
        return self.reset(rows, None), self._rng.standard_normal(len(rows)), never, never, {}


def priorities() -> None:
    """Milliseconds to draw 32 batches of 256 and update them, then whole iterations in turn."""
    rng = np.random.default_rng(0)
    for size in (10**4, 10**5, 10**6, 10**7):
        tree = Priorities(size, 0.6)
        tree.add(np.arange(size))
        started, errors = time.perf_counter(), rng.normal(size=(32, 256))
        for _ in range(200):
            tree.update(tree.draw(rng, (32, 256)), errors)
        print_row(f"{size:,} rows", f"{5 * (time.perf_counter() - started):.2f} ms")
    for algo in (rlkit.DDPG, rlkit.SAC):
        config = {"warmup_steps": 10**6, "num_envs": 32, "rollout_steps": 16}
        agents = [algo(Noise, config, prioritized_replay=is_on) for is_on in (False, True)]
        for agent in agents:
            agent.train(10**6 + 2000, progress=False)
        rates = [[agent._iterate()["steps_per_second"] for agent in agents] for _ in range(30)]
        print_row(algo.__name__, f"{statistics.median(a / b for a, b in rates) - 1:.0%} more time")


def frames() -> None:
    """What 100,000 steps of Pong add to the RAM. It needs the atari extra."""
    config = {"preprocessing": "atari", "seed_episodes": False, "warmup_steps": 10**6}
    agent = rlkit.DQN("ALE/Pong-v5", config, replay_capacity=100_000, batch_size=32)
    before = resident_gigabytes()[0]
    agent.train(100_000, progress=False)
    print_row("100,000 steps", f"{resident_gigabytes()[0] - before:.2f} GB")


def main(argv: list[str]) -> None:
    part = chosen_part(argv, {x.__name__: x for x in (scores, settings, priorities, frames)})
    os.sched_setaffinity(0, {CORE.value})
    part()


if __name__ == "__main__":
    app.run(main)
