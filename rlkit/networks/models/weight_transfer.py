"""Starts a network from the weights of a trained policy's."""

from typing import Any

import numpy as np

from rlkit.core.aliases import Array
from rlkit.core.errors import ConfigError
from rlkit.networks.encoding.frozen_encoder import FrozenEncoder
from rlkit.networks.models.network import Network
from rlkit.networks.models.own_network import OwnNetwork
from rlkit.policies.model_network import ModelNetwork
from rlkit.policies.numpy_network import NumpyNetwork


def copy_weights(source: NumpyNetwork, network: Network | OwnNetwork) -> None:
    """Raises, and names the first layer that differs, unless the two have one architecture."""
    theirs, ours = _layers(source), _layers(network.snapshot())
    for name in sorted(theirs | ours, key=lambda name: (name == "head", name)):
        if _shapes(theirs.get(name)) != _shapes(ours.get(name)):
            raise _misfit(f"The layer {name}", _shapes(theirs.get(name)), _shapes(ours.get(name)))
    if source.encoder is not None and network.encoder is not None:
        _copy_encoder(source, network)
    if isinstance(network, OwnNetwork):
        if network.log_std is not None and source.head.bias.size:
            network.log_std.assign(source.head.bias)
        return
    activation = network.architecture.activation
    if source.hidden and source.activation != activation:
        raise _misfit("The activation of the layer hidden_0", source.activation, activation)
    if source.squash != network.architecture.squash:
        raise _misfit("Whether the head ends in tanh", source.squash, network.architecture.squash)
    for layer in (*network.dense_layers, *network.row_layers.values()):
        kernel, bias = theirs[layer.name]
        if not layer.use_bias and bias.any():
            raise _misfit(f"The layer {layer.name}", "a bias", "none")
        layer.set_weights([kernel, bias] if layer.use_bias else [kernel])
    if network.recurrent is not None:
        network.recurrent.set_weights(theirs["recurrent"])


def _copy_encoder(source: Any, network: Network | OwnNetwork) -> None:
    expected = source.encoder.describe()
    network.encoder.set_weights(expected["weights"])
    actual, wanted = FrozenEncoder(network.encoder).probe(), expected["probe_features"]
    if actual.shape != wanted.shape or np.abs(actual - wanted).max() > 1e-2 * np.abs(wanted).max():
        raise _misfit("The layer encoder", "one function", "another with equal shapes")


def _layers(network: NumpyNetwork) -> dict[str, list[Array]]:
    layers = {"encoder": network.encoder.describe()["weights"]} if network.encoder else {}
    layers |= {f"hidden_{i}": [x.kernel, x.bias] for i, x in enumerate(network.hidden)}
    if cell := network.recurrent:
        layers["recurrent"] = [cell.from_input.kernel, cell.from_input.bias, cell.from_state.kernel]
    head = {} if isinstance(network, ModelNetwork) else {"head": network.head}
    return layers | {n: [x.kernel, x.bias] for n, x in {**network.row_layers, **head}.items()}


def _shapes(weights: list[Array] | None) -> str:
    return "missing" if weights is None else f"of shapes {[weight.shape for weight in weights]}"


def _misfit(what: str, theirs: Any, ours: Any) -> ConfigError:
    return ConfigError(
        f"initial_policy does not fit. {what}: {theirs} there, and {ours} in this agent. Give the "
        "hidden_sizes, activation, recurrent, encoder and actor that it was trained with."
    )
