"""Keras optimisers by name."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlkit.config.fields import Rule, checked, reject_unknown
from rlkit.networks.backend import keras
from rlkit.networks.fused_adam import FusedAdam

_CLASSES = {
    "adam": FusedAdam,
    "adagrad": keras.optimizers.Adagrad,
    "rmsprop": keras.optimizers.RMSprop,
    "sgd": keras.optimizers.SGD,
}
_FRACTION, _AMOUNT = Rule(at_least=0, below=1), Rule(at_least=0)
_OPTIONS = {
    "adam": {"beta_1": _FRACTION, "beta_2": _FRACTION, "epsilon": _AMOUNT},
    "adagrad": {"initial_accumulator_value": _AMOUNT, "epsilon": _AMOUNT},
    "rmsprop": {"rho": _FRACTION, "momentum": _FRACTION, "epsilon": _AMOUNT},
    "sgd": {"momentum": _FRACTION},
}
_COMMON_OPTIONS = {"weight_decay": _AMOUNT, "global_clipnorm": Rule(above=0)}

OPTIMIZERS = tuple(_CLASSES)


def checked_options(
    name: str, options: Mapping[str, Any], setting: str = "optimizer_options"
) -> dict[str, float]:
    """Errors name `setting` as the place of the options."""
    rules = {**_OPTIONS[name], **_COMMON_OPTIONS}
    reject_unknown(options, rules, f"known option of the {name} optimiser, in {setting}")
    return {
        key: checked(f"In {setting}, {name}'s {key}", value, float, rules[key])
        for key, value in options.items()
    }


def make_optimizer(
    variables: Sequence[Any],
    learning_rate: float,
    name: str = "adam",
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Returns a built optimiser. An unbuilt one would skip a restore, with only a warning."""
    floatx = keras.config.floatx()
    keras.config.set_floatx("float32")  # The learning rate's variable has no dtype argument.
    try:
        optimizer = _CLASSES[name](learning_rate, **checked_options(name, options or {}))
        optimizer.build(variables)
    finally:
        keras.config.set_floatx(floatx)
    return optimizer
