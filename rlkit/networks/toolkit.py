"""What learners are made of. They reach it as `nn`, through `lazy.py`."""

# ruff: noqa: F401
from rlkit.networks.backend import keras, require_usable_tensorflow
from rlkit.networks.encoding.factory import EncoderFactory, ModelFactory, model_name, suits_xla
from rlkit.networks.encoding.frozen_encoder import architecture_of, with_saved_weights
from rlkit.networks.encoding.game_layers import BoardLayer, FixedLayer, GameLayers
from rlkit.networks.encoding.model_ports import Ports
from rlkit.networks.encoding.saved_encoders import builder_for
from rlkit.networks.internals.freeing import free_dropped_traces
from rlkit.networks.models.choices import Choices, one_hot_actions
from rlkit.networks.models.conditioned_network import ConditionedNetwork
from rlkit.networks.models.distributions import ActionDistribution
from rlkit.networks.models.network import Architecture, Network, observed, require_finite_weights
from rlkit.networks.models.own_network import OwnNetwork
from rlkit.networks.models.packed_network import packed
from rlkit.networks.models.stochastic_actor import StochasticActor
from rlkit.networks.models.weight_transfer import copy_weights
from rlkit.networks.tensor_ops import tensor_ops
from rlkit.networks.training.checkpoint_variables import NamedState
from rlkit.networks.training.conditioned_critic import ConditionedCritic
from rlkit.networks.training.gpu import avoid_cudnn
from rlkit.networks.training.natural_gradient import Linearization, conjugate_gradient
from rlkit.networks.training.optimizers import make_optimizer, with_own_rate
from rlkit.networks.training.quick_call import QuickCall
from rlkit.networks.training.train_steps import (
    Compiled,
    mean_over_steps,
    minibatch,
    minimize,
    regularized,
    weighted_mean,
)
from rlkit.networks.training.trained_networks import (
    NetworkWithTarget,
    TrainedNetwork,
    after_every,
    fit_twins,
    weighted,
)
from rlkit.networks.variables import assign_flat, flatten, leaves, read, unflatten, write
