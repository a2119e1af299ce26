"""`rlkit evaluate`."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from rlkit.cli import options
from rlkit.cli.runs import RunFlags, task_of
from rlkit.cli.terminal import say
from rlkit.config import setting
from rlkit.errors import ConfigError
from rlkit.experience.evaluation import MAX_EPISODE_STEPS, evaluate
from rlkit.experience.sources import EnvSource
from rlkit.games.best_response import ListedGame, NoExactAnswer
from rlkit.games.loading import GameSource
from rlkit.games.matches import DEALS, match
from rlkit.loading import load_policy
from rlkit.policies.strategy import Strategy

_USAGE = "rlkit evaluate RUN [flags]"
_ENV_FLAGS, _GAME_FLAGS = {"episodes", "max_episode_steps"}, {"opponent", "deals", "lower_bound"}


@dataclasses.dataclass(frozen=True)
class Flags(RunFlags):
    episodes: int = setting(10, "Episodes to play.", at_least=1)
    seed: int = setting(0, "Seeds the episodes or deals.", at_least=0)
    max_episode_steps: int = setting(
        MAX_EPISODE_STEPS, "Episodes are cut at this length.", at_least=1
    )
    opponent: str | None = setting(
        None, "In a game: uniform, or another run, to play a match against."
    )
    deals: int = setting(DEALS, "Deals of a match. Each is played from each seat.", at_least=2)
    lower_bound: bool = setting(
        False, "In a game: learns responses, for a lower bound on NashConv."
    )


def main(arguments: Sequence[str]) -> int:
    given, folder = options.read_with_run(arguments, Flags, _USAGE)
    flags = Flags(**given)
    policy = load_policy(folder, trust=flags.trust)
    is_game = isinstance(policy, Strategy)
    for name in given.keys() & (_ENV_FLAGS if is_game else _GAME_FLAGS):
        raise ConfigError(
            f"--{name} does not apply to a run on {'a game' if is_game else 'an env'}."
        )
    say(summary(policy, task_of(folder, flags, is_game=is_game), flags))
    return 0


def summary(policy: Any, source: EnvSource | GameSource, flags: Flags | None = None) -> str:
    flags = flags or Flags()
    if isinstance(source, EnvSource):
        report = evaluate(
            policy, source, flags.episodes, flags.seed, max_episode_steps=flags.max_episode_steps
        )
        return f"{source.name}: {report}."
    return "\n".join(_game_summary(policy, source, flags))


def _game_summary(policy: Strategy, source: GameSource, flags: Flags) -> Iterator[str]:
    name, opponent = source.describe()["game"], flags.opponent
    try:
        game = ListedGame(source.game)
    except NoExactAnswer as error:
        yield f"{name}: {error}"
        opponent = opponent or "uniform"
    else:
        values = ", ".join(f"{value:+.4f}" for value in game.values(game.table(policy)))
        yield (
            f"{name}: NashConv {game.nash_conv(policy):.4f} (0 is an equilibrium). "
            f"The players' expected payoffs are {values}."
        )
    if opponent is not None:
        rival = opponent if opponent == "uniform" else load_policy(opponent)
        result = match(policy, rival, source, flags.deals, flags.seed)
        yield f"Payoff per game against {opponent}, over {flags.deals:,} deals from each seat: {result}."
    if flags.lower_bound:
        from rlkit.algorithms.learned_response import nash_conv_lower_bound

        bound = nash_conv_lower_bound(policy, source, deals=flags.deals, seed=flags.seed)
        yield f"A lower bound on NashConv, from learned responses: {bound}."
