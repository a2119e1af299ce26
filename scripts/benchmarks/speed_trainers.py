"""One library's side of `scripts/benchmarks/speed_benchmark.py`. It imports no other library's code.

    python scripts/benchmarks/speed_trainers.py LIBRARY ALGO ENV SETTINGS_AS_JSON

Each line of standard input names a measurement, and is answered with a line of JSON.
"""

import collections
import contextlib
import dataclasses
import json
import os
import sys
import time
import timeit
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import gymnasium

_SOLVED_RETURN, _SOLVED_EPISODES = 475, 20

# What to replace, and by what, to do without each speed trick.
_WITHOUT: dict[str, dict[str, Any]] = {
    "": {},
    "packing": dict.fromkeys(
        ("networks.training.trained_networks.packed", "networks.toolkit.packed"),
        lambda network, **_: network,
    ),
    "quick_call": {"networks.toolkit.QuickCall": lambda compile, step: compile(step)},
    "barrier": {"networks.models.dense_products.barrier": lambda array: array},
    "dense": {"networks.models.dense_products.ENABLED": False},
    "fused_adam": {"networks.training.fused_adam.ENABLED": False},
    "shortcut": {"policies.shortcut.ENABLED": False},
}


class Solved(Exception):
    pass


class UntilSolved(gymnasium.wrappers.RecordEpisodeStatistics):
    """Judges every library alike, by the latest training episodes of all its envs."""

    latest: ClassVar[collections.deque[float]] = collections.deque(maxlen=_SOLVED_EPISODES)

    def step(self, action: Any) -> Any:
        *result, info = super().step(action)
        if "episode" in info:
            self.latest.append(info["episode"]["r"])
            if sum(self.latest) >= _SOLVED_RETURN * _SOLVED_EPISODES:
                raise Solved
        return *result, {}


class Ours:
    def __init__(self, library: str, algo: str, env: Any, settings: dict[str, Any]) -> None:
        import rlkit

        for name, plain in _WITHOUT[settings.pop("without", "")].items():
            mock.patch(f"rlkit.{name}", plain).start()
        is_vector, is_tensor_env = (settings.pop(x, False) for x in ("is_vector", "is_tensor_env"))
        if is_tensor_env and library != "gymnasium":  # That peer is rlkit on the ordinary env.
            env = "scripts.examples.tensor_envs:CartPole"
        elif is_vector:
            env = gymnasium.make_vec(env().spec.id, settings["num_envs"])
        if library == "other":  # An older clone lacks the settings that turn newer work off.
            known = {field.name for field in dataclasses.fields(getattr(rlkit, algo).config_class)}
            settings = {name: value for name, value in settings.items() if name in known}
        self._agent = getattr(rlkit, algo)(env, **settings)
        self._agent.train(settings.get("warmup_steps", 0), progress=False)  # It is no steady state.

    def train(self, seconds: float) -> int:
        before = self._agent.steps
        self._agent.train(seconds=seconds, progress=False)
        return self._agent.steps - before

    def actor(self) -> Any:
        return self._agent.policy.act


class Bare:
    """The env alone, under random actions that are drawn beforehand."""

    def __init__(self, library: str, algo: str, env: Any, settings: dict[str, Any]) -> None:
        self._env = env()
        self._env.reset(seed=0)
        count = 50 if "encoder" in settings else 1000  # Images are slow.
        self._actions = [self._env.action_space.sample() for _ in range(count)]

    def train(self, seconds: float) -> int:
        steps, until = 0, time.perf_counter() + seconds
        while time.perf_counter() < until:
            for action in self._actions:
                _, _, terminated, truncated, _ = self._env.step(action)
                if terminated or truncated:
                    self._env.reset()
            steps += len(self._actions)
        return steps


def made(env_id: str) -> Any:
    """Every library gets the same env, and for Atari the same wrappers."""
    if not env_id.startswith("ALE/"):
        return gymnasium.make(env_id, disable_env_checker=True)
    options: dict[str, Any] = {"frameskip": 1, "obs_type": "grayscale"}
    game = gymnasium.make(f"ale_py:{env_id}", disable_env_checker=True, **options)
    return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(game), 4)


def kind_of(library: str) -> Any:
    if library in ("rlkit", "other", "env", "gymnasium"):
        return Bare if library == "env" else Ours
    from scripts.benchmarks import speed_peers  # Another clone may lack it.

    others = {"rejax": speed_peers.Rejax, "rltools": speed_peers.RLtools}
    return others.get(library, speed_peers.StableBaselines)


def measure(trainer: Any, env_id: str, what: str, amount: float) -> float:
    if what == "rate":
        started = time.perf_counter()
        return trainer.train(amount) / (time.perf_counter() - started)
    if what == "solve":
        with contextlib.suppress(Solved):
            trainer.train(amount)
            return float("inf")
        return time.time()
    if what == "act":
        act, observation = trainer.actor(), made(env_id).reset(seed=0)[0]
        return 1e6 * timeit.timeit(lambda: act(observation), number=int(amount)) / amount
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return int(peak) * 1024 / 1e9


def main(library: str, algo: str, env_id: str, settings_json: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints is no answer.
    settings = json.loads(settings_json)
    wrap = UntilSolved if settings.pop("until_solved", False) else lambda env: env
    trainer = kind_of(library)(library, algo, lambda: wrap(made(env_id)), settings)
    for line in sys.stdin:
        what, amount = line.split()
        print(json.dumps(measure(trainer, env_id, what, float(amount))), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
