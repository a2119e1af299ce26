"""Measures how well the defaults learn, and prints the tables of docs/results.md.

    python -m scripts.benchmarks.learning_table [--table=abilities] [--only=ppo] [--seeds=0,1,2]

Each run has a process of its own. Its time includes start-up and evaluation.
"""

import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Any

from absl import app, flags

import rlkit
from rlkit.core.registry import agent_class
from rlkit.envs.sources import EnvSource
from scripts.benchmarks.measuring import SEEDS, isolated, print_row

_TABLE = flags.DEFINE_enum(
    "table", "basic", ["basic", "abilities", "ahead", "memory_speed"], "The table."
)
_ONLY = flags.DEFINE_string("only", "", "Runs just the rows whose name holds this text.")

_HIDDEN, _CUE = "scripts.examples.tasks:hidden_velocity_cartpole", "scripts.examples.tasks:Cue"
_GRU, _AHEAD = {"recurrent": "gru"}, {"collect_ahead": True}


@dataclasses.dataclass(frozen=True)
class Row:
    algo: str
    task: str
    budget: int
    config: str | dict[str, Any] | None = None
    episodes: int = 50
    best: float | None = None  # If given, scores are rescaled: 0 is random play, and 1 is this.

    @property
    def name(self) -> str:
        settings = self.config.values() if isinstance(self.config, dict) else [self.config or ""]
        return " ".join([self.algo, self.task.rpartition(":")[2], *map(str, settings)]).strip()


TABLES = {
    "basic": [
        Row("trpo", "CartPole-v1", 100_000),
        Row("trpo", "Pendulum-v1", 300_000),
        Row("ars", "CartPole-v1", 200_000),
        Row("ddpg", "Pendulum-v1", 20_000),
        Row("deep_cfr", "kuhn_poker", 100),
        Row("deep_cfr", "leduc_poker", 100),
    ],
    "ahead": [
        Row("ppo", "CartPole-v1", 100_000, _AHEAD),
        Row("ddpg", "Pendulum-v1", 20_000, _AHEAD),
        Row("deep_cfr", "leduc_poker", 100, _AHEAD),
    ],
    "abilities": [
        Row("trpo", "CartPole-v1", 200_000, _GRU),
        Row("ppo", "CartPole-v1", 100_000),
        Row("td3", "Pendulum-v1", 20_000),
        *(
            Row(algo, _HIDDEN, 500_000, kind and f"{algo}_{kind}")
            for algo in ("trpo", "ppo")
            for kind in ("gru", "lstm", None)
        ),
        *(Row(algo, _CUE, 300_000, _GRU, episodes=500) for algo in ("trpo", "ppo")),
        *(
            Row(algo, f"scripts.examples.tasks:{task}", 300_000, episodes=500, best=best)
            for task, best in (("MixedAction", 1), ("ten_mixed_actions", 10))
            for algo in ("trpo", "ppo")
        ),
        Row("ppo", "scripts.examples.tasks:Catch", 50_000, episodes=500, best=1),
    ],
}


def score(row: Row, seed: int) -> float:
    algorithm: Any = agent_class(row.algo)
    with algorithm(row.task, row.config, seed) as agent:
        policy = agent.train(row.budget, progress=False).policy
    if row.algo == "deep_cfr":
        return rlkit.nash_conv(policy, row.task)
    mean = rlkit.evaluate(policy, row.task, row.episodes, seed).mean
    if row.best is None:
        return mean
    actions = EnvSource(row.task).make().action_space
    actions.seed(seed)
    random = rlkit.evaluate(lambda _: actions.sample(), row.task, row.episodes, seed).mean
    return (mean - random) / (row.best - random)


def trpo_speed(recurrent: str | None, seed: int) -> tuple[float, int]:
    """Returns steps per second after the first iteration, and how often the update was traced."""
    agent = rlkit.TRPO("CartPole-v1", seed=seed, recurrent=recurrent)
    first, *_, last = agent.train(30_000, progress=False).metrics
    speed = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    return speed, agent.learner._train_step.function.experimental_get_tracing_count()


def print_recurrent_speeds(seeds: Sequence[int]) -> None:
    medians = {}
    for kind in (None, "gru", "lstm"):
        runs = [isolated(functools.partial(trpo_speed, kind, seed)).value for seed in seeds]
        medians[kind] = statistics.median(speed for speed, _ in runs)
        speeds = ", ".join(f"{speed:,.0f}" for speed, _ in runs)
        traces = max(traces for _, traces in runs)
        print_row(kind or "none", speeds, f"{medians[kind] / medians[None]:.2f}", traces)


def main(argv: list[str]) -> None:
    seeds = [int(seed) for seed in SEEDS.value]
    if _TABLE.value == "memory_speed":
        print_recurrent_speeds(seeds)
        return
    for row in TABLES[_TABLE.value]:
        if _ONLY.value not in row.name:
            continue
        runs = [isolated(functools.partial(score, row, seed)) for seed in seeds]
        scores = ", ".join(f"{run.value:.4g}" for run in runs)
        seconds = ", ".join(f"{run.seconds:.0f}" for run in runs)
        ram = f"{max(run.peak_gigabytes for run in runs):.2f}"
        print_row(row.name, f"{row.budget:,}", scores, seconds, ram)


if __name__ == "__main__":
    app.run(main)
