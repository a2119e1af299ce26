"""A game as a turn-based PettingZoo env, so that PPO's self-play can be judged by NashConv."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv

import rlkit


def observation_in(state: Any, player: int, actions: int) -> dict[str, Any]:
    mask = np.zeros(actions, np.int8)
    if not state.is_terminal() and state.current_player() == player:
        mask[list(state.legal_actions())] = 1
    tensor = np.ravel(state.information_state_tensor(player)).astype(np.float32)
    return {"observation": tensor, "action_mask": mask}


class GameEnv(AECEnv):
    metadata = {"name": "game"}  # noqa: RUF012

    def __init__(self, game: str) -> None:
        self.game = rlkit.load_game(game)
        self.possible_agents = [f"player_{seat}" for seat in range(self.game.num_players())]
        self._actions, self._rng = self.game.num_distinct_actions(), np.random.default_rng()
        self.reset()
        width = len(self.observe(self.agent_selection)["observation"])
        self._seen = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, (width,)),
            action_mask=spaces.MultiBinary(self._actions),
        )

    def observation_space(self, agent: str) -> spaces.Dict:
        return self._seen

    def action_space(self, agent: str) -> Any:
        return spaces.Discrete(self._actions)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        self.agents, self._state = list(self.possible_agents), self.game.new_initial_state()
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}
        self._advance()

    def observe(self, agent: str) -> dict[str, Any]:
        return observation_in(self._state, self.possible_agents.index(agent), self._actions)

    def step(self, action: Any) -> None:
        if self._state.is_terminal():
            self._was_dead_step(action)
        else:
            self._state = self._state.child(int(action))
            self._advance()

    def _advance(self) -> None:
        state = self._state
        while state.is_chance_node():
            outcomes, probabilities = zip(*state.chance_outcomes(), strict=True)
            state = state.child(int(self._rng.choice(outcomes, p=probabilities)))
        self._state, has_ended = state, state.is_terminal()
        payoffs = state.returns() if has_ended else [0.0] * len(self.agents)
        self.rewards = dict(zip(self.agents, payoffs, strict=True))
        self._cumulative_rewards = dict(self.rewards)
        self.terminations = dict.fromkeys(self.agents, has_ended)
        self.agent_selection = self.agents[0 if has_ended else state.current_player()]
