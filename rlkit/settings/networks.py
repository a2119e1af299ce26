"""The settings that shape networks and their inputs."""

from typing import Any

from rlkit.config.fields import Settings, setting
from rlkit.config.schedules import Schedule
from rlkit.core.array_ops import ACTIVATIONS
from rlkit.networks.options import UNNAMED_ENCODER, check_encoder_name, check_model_name
from rlkit.policies.forward import CELLS


class NetworkSettings(metaclass=Settings):
    hidden_sizes: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers. An empty list is linear.", at_least=1, fixed=True
    )
    activation: str = setting(
        "tanh", "Activation of the hidden layers.", choices=tuple(ACTIVATIONS), fixed=True
    )
    learning_rate: float | Schedule = setting(
        1e-3, "Step size of the optimiser, as a number or a schedule.", above=0
    )

    def key_for(self, role: str, name: str) -> str:
        """The setting that applies to a network such as "actor": its own, or else the general one."""
        return name if vars(self).get(f"{role}_{name}") is None else f"{role}_{name}"

    def value_for(self, role: str, name: str) -> Any:
        return vars(self)[self.key_for(role, name)]


class InputSettings(metaclass=Settings):
    encoder: str = setting(
        "auto",
        "The network that reads the observation first. cnn is the built-in convolutional "
        "network, nature is that of the DQN paper, flat is no "
        "encoder, and auto picks cnn for images. package.module:function names your own.",
        parse=check_encoder_name,
        fixed=True,
    )
    normalize_observations: bool = setting(
        True, "Normalises Box observations by their running statistics.", fixed=True
    )
    damp_sparse_inputs: bool = setting(
        False,
        "Scales an observation that is mostly 0, such as a contact force, by its size where it is not. "
        "Its standard deviation would magnify it.",
        fixed=True,
        needs="normalize_observations",
    )


def _own_model(role: str) -> Any:
    text = f"Your own Keras model as the {role}, as package.module:function that builds it."
    return setting(None, text, parse=check_model_name, fixed=True)


class OwnActor(metaclass=Settings):
    actor: str | None = _own_model("actor")


class OwnCritic(metaclass=Settings):
    critic: str | None = _own_model("critic")


class RecurrentSettings(metaclass=Settings):
    recurrent: str | None = setting(
        None, "Adds a recurrent layer to each network.", choices=tuple(CELLS), fixed=True
    )
    recurrent_size: int = setting(
        32, "Units of the recurrent layer.", at_least=1, fixed=True, needs="recurrent"
    )
    sequence_length: int = setting(
        32,
        "Steps of backpropagation through time. The hidden state lasts the episode.",
        at_least=1,
        needs="recurrent",
    )

    @property
    def hidden_width(self) -> int:
        return self.recurrent_size * CELLS[self.recurrent].state_parts if self.recurrent else 0


def _check_game_encoder(text: str) -> None:
    if text not in ("auto", "flat", "board", "cards", "counts", "custom") and ":" not in text:
        raise ValueError(
            'an encoder is "auto", "flat", "board", "cards", "counts" or "package.module:function"'
        )


class GameInputSettings(metaclass=Settings):
    encoder: str = setting(
        "auto",
        "The network that reads the game's tensor first. board is convolutions for a tensor of "
        "two or three dimensions, cards is the network for universal_poker, counts adds a "
        "thermometer code to long one-hot codes such as scores, and flat is no encoder. auto picks "
        "cards for large poker games, and counts in AlphaZero if the tensor has such a code. "
        "package.module:function names your own.",
        parse=_check_game_encoder,
        fixed=True,
    )
    use_canonical: bool = setting(
        True,
        "Applies the game's canonical_tensor, or sorts the suits of universal_poker.",
        fixed=True,
    )


def encoder_of(config: object) -> str:
    return config.encoder if isinstance(config, InputSettings | GameInputSettings) else "flat"


def users_models(config: object) -> dict[str, str]:
    """The names of the user's functions that build Keras models, by their arguments."""
    names = {"encoder": encoder_of(config)}
    names |= {"actor": config.actor or ""} if isinstance(config, OwnActor) else {}
    names |= {"critic": config.critic or ""} if isinstance(config, OwnCritic) else {}
    return {role: name for role, name in names.items() if ":" in name or name == UNNAMED_ENCODER}


def policy_role(config: object) -> str:
    """The argument that gives any Keras model in this config's policy. DQN acts by its critic."""
    role = "actor" if isinstance(config, OwnActor) else "critic"
    return role if role in users_models(config) else "encoder"
