"""The names and options that configs give for encoders and optimisers. It imports no TensorFlow."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from rlkit.config.fields import Rule, checked, reject_unknown

EncoderBuilder: TypeAlias = Callable[..., Any]  # Returns a Keras model.

BUILT_IN_ENCODERS = ("auto", "flat", "cnn", "nature")
UNNAMED_ENCODER = "custom"  # What a config calls a function that cannot be imported.
VALUE_LIMIT = 5.0  # The conditioned critic's values lie within this distance of 0.

_FRACTION, _AMOUNT = Rule(at_least=0, below=1), Rule(at_least=0)
_RMSPROP_OPTIONS = {"rho": _FRACTION, "momentum": _FRACTION, "epsilon": _AMOUNT}
_OPTIONS = {
    "adam": {"beta_1": _FRACTION, "beta_2": _FRACTION, "epsilon": _AMOUNT},
    "adagrad": {"initial_accumulator_value": _AMOUNT, "epsilon": _AMOUNT},
    "rmsprop": _RMSPROP_OPTIONS,
    "centered_rmsprop": _RMSPROP_OPTIONS,
    "sgd": {"momentum": _FRACTION},
}
_COMMON_OPTIONS = {"weight_decay": _AMOUNT, "global_clipnorm": Rule(above=0)}

OPTIMIZERS = tuple(_OPTIONS)


def check_encoder_name(text: str) -> None:
    if text not in (*BUILT_IN_ENCODERS, UNNAMED_ENCODER) and ":" not in text:
        raise ValueError(f"an encoder is {', '.join(BUILT_IN_ENCODERS)} or package.module:function")


def check_model_name(text: str) -> None:
    if text != UNNAMED_ENCODER and ":" not in text:
        raise ValueError("a model is named by its function, as package.module:function")


def checked_options(
    name: str, options: Mapping[str, float], setting: str = "optimizer_options"
) -> dict[str, float]:
    """Errors name `setting` as the place of the options."""
    rules = {**_OPTIONS[name], **_COMMON_OPTIONS}
    reject_unknown(options, rules, f"known option of the {name} optimiser, in {setting}")
    return {
        key: checked(f"In {setting}, {name}'s {key}", value, float, rules[key])
        for key, value in options.items()
    }
