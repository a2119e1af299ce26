"""Trains the presets for MuJoCo and Box2D, and scores them, for docs/benchmarks.md.

    python -m scripts.benchmarks.score_benchmark [PRESET ...] [--seeds=0,1,2] [--core=0] [--runs=FOLDER]

You can stop it at any time: the same command resumes from the checkpoints, and skips finished runs.
Two copies on different cores divide the runs between them. It needs the mujoco, box2d and plot
extras.
"""

import contextlib
import fcntl
import functools
import json
import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags

import rlkit
from rlkit.analysis.plots import aligned
from rlkit.config.files import read_config_file
from rlkit.core.registry import agent_class
from rlkit.runs import run_folder
from scripts.benchmarks.measuring import CORE, SEEDS, isolated, print_row

_RUNS = flags.DEFINE_string("runs", "runs/scores", "Where the run folders go.")
_RESULTS = flags.DEFINE_string("results", "docs/scores.json", "The scores. Plots go beside it.")

# A preset that names no env is followed by one.
PRESETS = (
    *(f"ppo_mujoco,{env}-v5" for env in ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")),
    "trpo_halfcheetah",
    "trpo_hopper",
    "trpo_walker2d",
    "trpo_swimmer",
    "ars_swimmer",
    "ars_halfcheetah",
    "ars_hopper",
    "ddpg_lunarlander",
    "ddpg_halfcheetah",
)
_ONE_SEED = ("ddpg_halfcheetah", "ppo_mujoco,Ant-v5", "ppo_mujoco,Humanoid-v5")
_CURVE_POINTS = 40


def train_and_score(row: str, seed: int, folder: Path) -> dict[str, Any]:
    preset, _, env = row.partition(",")
    task: dict[str, Any] = {"env": env} | read_config_file(preset)
    algorithm: Any = agent_class(task["algo"])
    is_begun = run_folder.holds_run(folder) and not run_folder.is_unstarted(folder)
    with rlkit.load_agent(folder) if is_begun else algorithm(task["env"], preset, seed) as agent:
        policy = agent.train(until=task["steps"], out=folder, progress=False).policy
    rows = run_folder.read_metrics(folder)
    points = np.array([(row["steps"], row["return_mean"]) for row in rows if "return_mean" in row])
    parts = np.array_split(points, min(_CURVE_POINTS, len(points)))
    return {
        "return": round(rlkit.evaluate(policy, task["env"], episodes=20, seed=seed).mean, 1),
        "seconds": round(rows[-1]["seconds"]),
        "curve": [np.rint(part.mean(axis=0)).astype(int).tolist() for part in parts],
    }


@contextlib.contextmanager
def shared_results() -> Iterator[dict[str, dict[str, Any]]]:
    with Path(_RESULTS.value).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        results = json.loads(file.read() or "{}")
        yield results
        file.truncate(0)
        file.write(json.dumps(results, sort_keys=True) + "\n")


def report(results: dict[str, dict[str, Any]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 10), layout="constrained")
    for place, preset in enumerate(PRESETS, start=1):
        panel = figure.add_subplot(4, 4, place)
        runs = [run for _, run in sorted(results.get(preset, {}).items())]
        for run in runs:
            steps, returns = np.transpose(run["curve"])
            panel.plot(steps / 1e6, returns, linewidth=1)
        panel.set_title(preset)
        if runs:
            each = (
                "; ".join(f"{run[name]:,.0f}" for run in runs) for name in ("return", "seconds")
            )
            print_row(preset, f"{statistics.fmean(run['return'] for run in runs):,.0f}", *each)
    figure.supxlabel("Million steps")
    figure.supylabel("Training return, with exploration")
    figure.savefig(Path(_RESULTS.value).with_suffix(".png"), dpi=90)


def draw_halfcheetah(results: dict[str, dict[str, Any]]) -> None:
    """Draws the README's plot."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for row in (row for row in PRESETS if "halfcheetah" in row.lower()):
        if runs := results.get(row):
            algo = row.partition("_")[0].upper()
            steps, returns = aligned([np.array(run["curve"], float) for run in runs.values()])
            seeds = "one seed" if len(runs) == 1 else f"mean and range of {len(runs)} seeds"
            axes.plot(steps / 1e6, np.nanmean(returns, axis=0), label=f"{algo}, {seeds}")
            band = np.nanmin(returns, axis=0), np.nanmax(returns, axis=0)
            axes.fill_between(steps / 1e6, *band, alpha=0.2, linewidth=0)
    if axes.lines:
        axes.set(title="HalfCheetah-v5", xlabel="Million steps", ylabel="Return in training")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
        figure.savefig(Path(_RESULTS.value).with_name("curve.png"), dpi=120)


def main(argv: list[str]) -> None:
    os.sched_setaffinity(0, {CORE.value})
    for preset in argv[1:] or PRESETS:
        for seed in SEEDS.value[: 1 if preset in _ONE_SEED else None]:
            folder = Path(_RUNS.value, f"{preset}_{seed}")
            with shared_results() as results:
                if seed in results.get(preset, {}):
                    continue
            try:
                score = isolated(
                    functools.partial(train_and_score, preset, int(seed), folder)
                ).value
            except rlkit.Error as error:
                print(f"Skipping {folder}: {error}")
                continue
            with shared_results() as results:
                results.setdefault(preset, {})[seed] = score
    with shared_results() as results:
        report(results)
        draw_halfcheetah(results)


if __name__ == "__main__":
    app.run(main)
