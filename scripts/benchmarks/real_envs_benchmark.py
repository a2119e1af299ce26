"""Measures how well PPO learns third-party envs, for docs/images.md and docs/real-envs.md.

    python -m scripts.benchmarks.real_envs_benchmark [--only=DoorKey] [--seeds=0,1,2]

Needs the `bench` extra. Each run has a process of its own. Its time includes start-up and evaluation.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
from absl import app, flags

import rlkit
from scripts.benchmarks.measuring import SEEDS, isolated, print_row
from scripts.examples.minatar import minatar

_ONLY = flags.DEFINE_string("only", "", "Runs just the rows whose name holds this text.")


def minigrid(name: str) -> Any:
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make(f"MiniGrid-{name}-v0"))


def repeat_previous() -> Any:
    from popgym.envs import RepeatPreviousEasy

    return RepeatPreviousEasy()


def cartpole_pool(seed: int) -> Any:
    import envpool

    return envpool.make("CartPole-v1", env_type="gymnasium", num_envs=16, seed=seed, num_threads=1)


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    env: Callable[..., Any] | str
    steps: int
    config: str | dict[str, Any] | None = None
    evaluation_env: Callable[[], Any] | str | None = None  # If it is not `env`.
    episodes: int = 100
    needs_seed: bool = False  # When the env is made.


ROWS = [
    Row("CartPole-v1, make_vec", functools.partial(gymnasium.make_vec, "CartPole-v1", 16), 100_000),
    Row("CartPole-v1, EnvPool", cartpole_pool, 100_000, None, "CartPole-v1", needs_seed=True),
    Row("MiniGrid-Empty-Random-5x5", functools.partial(minigrid, "Empty-Random-5x5"), 50_000),
    Row("MiniGrid-DoorKey-6x6", functools.partial(minigrid, "DoorKey-6x6"), 300_000),
    Row("POPGym RepeatPreviousEasy", repeat_previous, 1_000_000, {"recurrent": "gru"}),
    Row("MinAtar Breakout", minatar, 5_000_000, "ppo_minatar"),
]


def score(row: Row, seed: int) -> float:
    """The mean return of the last policy's greedy actions."""
    kwargs = {"seed": seed} if row.needs_seed else None
    with rlkit.PPO(row.env, row.config, seed, env_kwargs=kwargs) as agent:
        policy = agent.train(row.steps, progress=False).policy
    return rlkit.evaluate(policy, row.evaluation_env or row.env, row.episodes, seed).mean


def main(argv: list[str]) -> None:
    for row in ROWS:
        if _ONLY.value not in row.name:
            continue
        runs = [isolated(functools.partial(score, row, int(seed))) for seed in SEEDS.value]
        scores = ", ".join(f"{run.value:.4g}" for run in runs)
        seconds = ", ".join(f"{run.seconds:.0f}" for run in runs)
        print_row(row.name, f"{row.steps:,}", scores, seconds)


if __name__ == "__main__":
    app.run(main)
