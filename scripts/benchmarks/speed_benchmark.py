"""Measures training speed on one core, beside other libraries, for docs/results/speed.md.

    python -m scripts.benchmarks.speed_benchmark speed | solve | level [--peer_python=PATH]
    python -m scripts.benchmarks.speed_benchmark against --other=CLONE [--only=TRPO]

`--peer_python` needs the packages of the bench extra.
"""

import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

from scripts.benchmarks import runner, speed_tables
from scripts.benchmarks.measuring import CORE, PEER_PYTHON, chosen_part, print_row
from scripts.benchmarks.speed_cases import CASES, PPO, TRPO, Case
from scripts.benchmarks.speed_tables import listed

_SECONDS = flags.DEFINE_float("seconds", 4, "Of each of the three timings.", lower_bound=0.01)
ONLY = flags.DEFINE_list("only", [], "Texts, one of which a row's name must hold, as in DQN,LSTM.")
_OTHER = flags.DEFINE_string("other", None, "Another clone of rlkit, to measure against.")

# A shared machine changes speed within seconds. Short turns give both sides the same conditions.
_TURN_SECONDS, _LATENCY_TURNS = 0.25, 41
_OURS = "rlkit", "other", "env", "gymnasium"
Ask = Callable[[str, float], float]


@contextlib.contextmanager
def trainer(library: str, algo: str, env: str, settings: dict[str, Any]) -> Iterator[Ask]:
    """A process that idles unless it is asked for a measurement."""
    python = sys.executable if library in _OURS else PEER_PYTHON.value
    script = Path(__file__).with_name("speed_trainers.py")
    command = [python, "-P", "-W", "ignore", str(script), library, algo, env, json.dumps(settings)]
    clone = _OTHER.value if library == "other" else script.parents[2]
    environment = os.environ | {"PYTHONPATH": str(clone)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:

        def ask(what: str, amount: float) -> float:
            assert process.stdin and process.stdout
            print(what, amount, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


def rates_in_turn(stack: contextlib.ExitStack, *specs: Any) -> tuple[list[Ask], list[list[float]]]:
    """Warms each trainer up, which compiles it. Then times each three times, taking turns."""
    asks = []
    for spec in specs:
        asks.append(stack.enter_context(trainer(*spec)))
        for seconds in () if spec[0] == "env" else (1, 2):
            asks[-1]("rate", seconds)
        asks[-1]("peak", 0)
    count = math.ceil(_SECONDS.value / _TURN_SECONDS)
    turns = np.zeros((3 * count, len(asks)))
    for turn, rates in enumerate(turns):
        for index in np.roll(range(len(asks)), turn):  # Each goes first as often.
            rates[index] = asks[index]("rate", _TURN_SECONDS)
    return asks, np.reshape(turns, (3, count, -1)).mean(axis=1).T.tolist()


def is_chosen(name: str) -> bool:
    return any(text in name for text in ONLY.value or [""])


def speed() -> None:
    for case in (case for case in CASES if is_chosen(case.name)):
        origin = {"seed": 0, "commit": runner.commit(), "processor": runner.processor()}
        result = {"row": speed_tables.row_name(case), **origin, **beside_its_peer(case)}
        runner.keep(speed_tables.RESULTS, result)
        print_row(case.name, case.peer, *map(listed, result["rates"]))
    page = speed_tables.PAGE
    page.write_text(
        speed_tables.filled(page.read_text(), runner.read_results(speed_tables.RESULTS))
    )


def beside_its_peer(case: Case) -> dict[str, Any]:
    # The bare env's rate and the latency are about one env, and a feed-forward policy.
    is_plain = not case.settings.keys() & {"is_vector", "is_tensor_env", "recurrent"}
    libraries = "rlkit", case.peer, *["env"] * is_plain
    with contextlib.ExitStack() as stack:
        specs = [(library, case.algo, case.env, case.settings) for library in libraries]
        asks, rates = rates_in_turn(stack, *specs)
        result: dict[str, Any] = {"rates": np.round(rates[:2], 1).tolist()}
        result["gigabytes"] = [round(ask("peak", 0), 2) for ask in asks[:2]]
        if is_plain:
            result["env_rate"] = round(statistics.median(rates[2]))
        if is_plain and "encoder" not in case.settings and case.peer != "rltools":
            turns = [[ask("act", 500) for ask in asks[:2]] for _ in range(_LATENCY_TURNS)]
            result["latencies"] = np.median(turns, axis=0).round(1).tolist()
    return result


def against() -> None:
    """This clone's speed as a fraction of another's, to find out whether a change has slowed it."""
    if not Path(_OTHER.value or "", "rlkit").is_dir() or not _OTHER.value:
        raise app.UsageError("Name another clone of rlkit with --other.")
    has_tensor_envs = Path(_OTHER.value, "scripts/examples/tensor_envs.py").exists()
    for case in (case for case in CASES if is_chosen(case.name)):
        if "is_tensor_env" in case.settings and not has_tensor_envs:
            continue
        with contextlib.ExitStack() as stack:
            specs = [
                (library, case.algo, case.env, case.settings) for library in ("rlkit", "other")
            ]
            ours, theirs = rates_in_turn(stack, *specs)[1]
        ratios = listed(np.divide(ours, theirs).tolist(), ".3f")
        print_row(case.name, listed(ours), listed(theirs), ratios)


def solve() -> None:
    for algo, peer, settings in (("TRPO", "sb3_contrib", TRPO), ("PPO", "sbx", PPO)):
        for library in ("rlkit", peer):
            seconds = []
            for seed in range(3):
                launched, options = time.time(), settings | {"seed": seed, "until_solved": True}
                with trainer(library, algo, "CartPole-v1", options) as ask:
                    seconds.append(ask("solve", 120) - launched)
            print_row(algo, library, listed(seconds, ".1f"))


def level() -> None:
    """Time for each step with ten times the envs, rollout or replay, over that with the usual."""
    for algo, settings in (("TRPO", TRPO), ("PPO", PPO)):
        larger = [settings | {name: 10 * settings[name]} for name in ("num_envs", "rollout_steps")]
        print_levels(algo, "CartPole-v1", settings, *larger)
    linear: dict[str, Any] = {"hidden_sizes": []}
    print_levels("ARS", "CartPole-v1", linear, linear | {"num_envs": 160, "num_directions": 80})
    # The warm-up fills the replay.
    replays = [{"replay_capacity": rows, "warmup_steps": rows} for rows in (10_000, 100_000)]
    print_levels("DDPG", "Pendulum-v1", *replays)


def print_levels(algo: str, env: str, *settings: dict[str, Any]) -> None:
    if not is_chosen(algo):
        return
    with contextlib.ExitStack() as stack:
        _, rates = rates_in_turn(stack, *(("rlkit", algo, env, each) for each in settings))
    print_row(algo, *(f"{1e6 / statistics.median(each):.1f} us" for each in rates))


def main(argv: list[str]) -> None:
    part = chosen_part(argv, {"speed": speed, "solve": solve, "level": level, "against": against})
    os.sched_setaffinity(0, {CORE.value})
    part()


if __name__ == "__main__":
    app.run(main)
