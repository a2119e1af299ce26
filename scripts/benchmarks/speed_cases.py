"""The rows of the speed benchmark, with rlkit's names for the settings."""

from typing import Any, NamedTuple


class Case(NamedTuple):
    algo: str
    env: str
    peer: str
    settings: dict[str, Any]
    note: str = ""
    target: float | None = None  # The least ratio to the peer.

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (self.algo, self.note, self.env)))


_ON_POLICY: dict[str, Any] = {"num_envs": 16, "hidden_sizes": [64, 64]}
_ON_POLICY |= {"recompute_advantages": False}  # The peers value a rollout once.
TRPO = _ON_POLICY | {
    "rollout_steps": 256,
    "cg_iterations": 15,
    "value_epochs": 10,
    "value_batch_size": 128,
}
PPO = _ON_POLICY | {"rollout_steps": 128, "epochs": 10, "batch_size": 64}
OFF_POLICY: dict[str, Any] = {"batch_size": 256, "steps_per_update": 32, "warmup_steps": 256}
ACTOR_CRITIC = OFF_POLICY | {"conditioned_critic": False, "burst_fraction": 0}  # As the peers are.
# The peers have plain DQN alone.
_DQN = OFF_POLICY | {"updates_per_step": 1, "n_step": 1, "double": False, "dueling": False}
_DQN |= {"epsilon": 0.05, "target_rate": 1, "target_period": 256}
_NATURE: dict[str, Any] = {
    "encoder": "nature",
    "hidden_sizes": [],
    "seed_episodes": False,
}
PONG_PPO = _NATURE | {"num_envs": 8, "rollout_steps": 128, "epochs": 4, "batch_size": 256}
PONG_PPO |= {"share_encoder": True, "recompute_advantages": False}
PONG_DQN = _DQN | _NATURE | {"batch_size": 32, "steps_per_update": 4, "updates_per_step": 0.25}
PONG_DQN |= {"replay_capacity": 10_000, "rollout_steps": 32, "warmup_steps": 32}
LSTM: dict[str, Any] = PPO | {
    "epochs": 4,
    "batch_size": 512,
    "recurrent": "lstm",
    "recurrent_size": 64,
}
WIDE_PPO = PPO | {"num_envs": 256, "rollout_steps": 32, "epochs": 4, "batch_size": 1024}
VECTOR = WIDE_PPO | {"is_vector": True}
_TENSORS: dict[str, Any] = {"is_tensor_env": True}
_ARS: dict[str, Any] = {"num_directions": 8, "hidden_sizes": []}

_ENVS, _SB3, _CONTRIB = ("CartPole-v1", "HalfCheetah-v5"), "stable_baselines3", "sb3_contrib"
PEER_NAMES = {_SB3: "Stable-Baselines3", _CONTRIB: "sb3-contrib", "sbx": "SBX", "rejax": "rejax"}
PEER_NAMES |= {"rltools": "RLtools", "gymnasium": "rlkit on Gymnasium's env"}
SMALL_SAC: dict[str, Any] = ACTOR_CRITIC | {"hidden_sizes": [64, 64]}
CASES = [
    *(Case("TRPO", env, _CONTRIB, TRPO) for env in _ENVS),
    *(Case("PPO", env, "sbx", PPO) for env in _ENVS),
    *(Case("ARS", env, _CONTRIB, _ARS) for env in _ENVS),
    *(
        Case(algo, env, peer, settings | {"hidden_sizes": [width, width]}, f"{width}x{width}")
        for width in (64, 256)
        for algo, env, peer, settings in (
            ("DDPG", "Pendulum-v1", "sbx", ACTOR_CRITIC),
            ("TD3", "Pendulum-v1", "sbx", ACTOR_CRITIC),
            ("SAC", "Pendulum-v1", "sbx", ACTOR_CRITIC),
            ("DQN", "CartPole-v1", "sbx", _DQN),
        )
    ),
    Case("SAC", "Pendulum-v1", "rltools", SMALL_SAC, "64x64", 1.5),
    Case("PPO", "CartPole-v1", "rejax", VECTOR, "vector of 256"),
    Case("PPO", "CartPole-v1", "rejax", PPO | {"is_vector": True}, "vector of 16"),
    Case("PPO", "CartPole-v1", "rejax", VECTOR | _TENSORS, "TensorEnv of 256", 1.3),
    Case("PPO", "CartPole-v1", "rejax", PPO | _TENSORS, "TensorEnv of 16", 1.3),
    Case("ARS", "CartPole-v1", "gymnasium", _ARS | _TENSORS, "TensorEnv", 20),
    Case("PPO", "CartPole-v1", _CONTRIB, LSTM, "LSTM", 12),
    Case("PPO", "ALE/Pong-v5", _SB3, PONG_PPO, target=1.25),
    Case("DQN", "ALE/Pong-v5", _SB3, PONG_DQN),
]
