"""Measures PPO on PettingZoo's envs, and MMD on games, for docs/results.md.

    python -m scripts.benchmarks.several_agents_benchmark PART [--seeds=0,1,2]

Without a part, it lists them. They need the bench extra.
"""

import os
import time
from collections.abc import Callable
from typing import Any

from absl import app

import rlkit
from rlkit.core import references
from scripts.benchmarks.game_env import GameEnv, observation_in
from scripts.benchmarks.measuring import CORE, SEEDS, chosen_part, print_row

SPREAD = "mpe2.simple_spread_v4:parallel_env"
SPEAKER = "mpe2.simple_speaker_listener_v4:parallel_env"
CONNECT_FOUR = "pettingzoo:classic/connect_four-v3"


def trained(algo: Any, task: Any, seed: int, *budget: int, **limit: float) -> Any:
    with algo(task, seed=seed) as agent:
        return agent.train(*budget, progress=False, **limit).policy


def against_random_play(env: str, steps: int, seed: int) -> str:
    spaces = references.resolve(env)().action_space

    def at_random(_: Any, agent: str, rng: Any) -> int:
        return rng.integers(spaces(agent).n)

    policies: Any = trained(rlkit.PPO, env, seed, steps), at_random
    return "{:.1f}, and random play {:.1f}".format(
        *(rlkit.evaluate(x, env, 200).mean for x in policies)
    )


def connect_four(seed: int) -> str:
    policy, rates = trained(rlkit.PPO, CONNECT_FOUR, seed, 2_000_000), []
    for opponent in ("player_1", "player_0"):
        result = rlkit.evaluate(policy, CONNECT_FOUR, 500, fixed_policies={opponent: "random"})
        rates.append(result.returns.count(1) / len(result.returns))
    return "Wins {:.1%} as the first player, and {:.1%} as the second".format(*rates)


def nash_conv(game: str, steps: int, seed: int) -> str:
    return f"NashConv {rlkit.nash_conv(trained(rlkit.MMD, game, seed, steps), game):.3f}"


def ppo_nash_conv(game: str, steps: int, seed: int) -> str:
    policy = trained(rlkit.PPO, lambda: GameEnv(game), seed, steps)
    actions = rlkit.load_game(game).num_distinct_actions()

    def strategy(state: Any) -> dict[int, float]:
        seen = observation_in(state, state.current_player(), actions)
        return dict(enumerate(policy.probabilities(seen)))

    return f"NashConv {rlkit.nash_conv(strategy, game):.3f}"


def phantom(seed: int) -> str:
    game = "openspiel:phantom_ttt"
    mmd, deep_cfr = (trained(algo, game, seed, seconds=900) for algo in (rlkit.MMD, rlkit.DeepCFR))
    return str(rlkit.match(mmd, deep_cfr, game))


def speed(seed: int) -> str:
    """Iterations take turns with as many steps of the env alone."""
    env, seconds = references.resolve(SPREAD)(), [0.0, 0.0]
    with rlkit.PPO(SPREAD, seed=seed) as agent:
        agent.train(1, progress=False)
        env.reset(seed=seed)
        for _ in range(8):
            (row,) = agent.train(1, progress=False).metrics
            steps, started = agent.config.num_envs * agent.config.rollout_steps, time.perf_counter()
            for step in range(steps):
                env.step(dict.fromkeys(env.agents, step % 5))
                if not env.agents:
                    env.reset()
            seconds[0] += time.perf_counter() - started
            seconds[1] += steps * env.max_num_agents / row["steps_per_second"]
    return f"{seconds[0] / seconds[1]:.0%} of the env's own speed"


PARTS: dict[str, Callable[[int], str]] = {
    "spread": lambda seed: against_random_play(SPREAD, 2_000_000, seed),
    "speaker": lambda seed: against_random_play(SPEAKER, 1_000_000, seed),
    "connect_four": connect_four,
    "kuhn": lambda seed: nash_conv("kuhn_poker", 1_000_000, seed),
    "leduc": lambda seed: nash_conv("leduc_poker", 10_000_000, seed),
    "leduc_short": lambda seed: nash_conv("leduc_poker", 1_000_000, seed),
    "kuhn_ppo": lambda seed: ppo_nash_conv("kuhn_poker", 1_000_000, seed),
    "leduc_ppo": lambda seed: ppo_nash_conv("leduc_poker", 1_000_000, seed),
    "phantom": phantom,
    "speed": speed,
}


def main(argv: list[str]) -> None:
    part: Any = chosen_part(argv, PARTS)  # type: ignore[arg-type]
    os.sched_setaffinity(0, {CORE.value})
    for seed in map(int, SEEDS.value):
        started = time.monotonic()
        print_row(argv[1], seed, part(seed), f"{time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    app.run(main)
