"""The role that owns an algorithm's networks and losses. It knows no env, worker or file."""

import abc
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from rlkit.config.fields import Config
from rlkit.config.schedules import Schedule, value_at
from rlkit.core import seeding
from rlkit.core.aliases import Array, Batch, Metrics, State
from rlkit.core.errors import ConfigError, Error
from rlkit.core.machine import Widths
from rlkit.learners.averaging import NO_AVERAGE, averaged, taking
from rlkit.networks.lazy import Tensor, nn, tf
from rlkit.networks.options import EncoderBuilder
from rlkit.policies.actor import Actor
from rlkit.policies.forward import CELLS
from rlkit.policies.network_actor import NetworkActor
from rlkit.policies.normalizer import Scaling
from rlkit.policies.policy import Policy
from rlkit.settings.common import group_in
from rlkit.settings.envs import EnvSettings
from rlkit.settings.networks import (
    InputSettings,
    NetworkSettings,
    RecurrentSettings,
    encoder_of,
    users_models,
)


class Learner(abc.ABC):
    """Base of an algorithm's update rule. A subclass defines `build`, `update` and `make_policy`.

    It has `self.config`, `self.seed`, `self.iteration`, and in `self.spec` the layouts of the
    spaces. A checkpoint holds each Keras model, optimiser and variable that `build` assigns to an
    attribute, and each attribute that is a number or a NumPy array.
    """

    network_roles: ClassVar[tuple[str, ...]] = ("actor",)  # For the estimate of RAM.
    logged_values: ClassVar[tuple[str, ...]] = ()  # The metrics that are in the batches' units.
    _average = NO_AVERAGE  # Of `averaged_variables`.

    def __init__(
        self,
        spec: Any,
        config: Any,
        seed: int,
        encoder: EncoderBuilder | str | None = None,
        **models: EncoderBuilder | str | None,
    ) -> None:
        """`models` may have the functions of the user's own actor and critic."""
        nn.require_usable_tensorflow()
        self.spec, self.config, self.seed, self.iteration = spec, config, seed, 0
        self.schedule_position, self._streams = 0, dict[str, np.random.Generator]()
        self._scheduled = {
            name: tf.Variable(value.start, trainable=False, dtype=tf.float32)
            for name, value in vars(config).items()
            if isinstance(value, Schedule)
        }
        self._followers = list(self._scheduled.items())  # Variables that hold a setting's value.
        self._compiled: list[nn.Compiled] = []
        self._acting: nn.Network | None = None  # The network that the last policy was made from.
        self.encoder_factory = self.make_encoder_factory(encoder)
        self.model_factories = {
            role: nn.ModelFactory(role, name, models.get(role), seed, self.normalized_columns())
            for role, name in users_models(config).items()
            if role != "encoder"
        }
        self._reads_tables = False  # With built-in layers, whose shapes vary.
        self.unsaved_names = {*vars(self), "unsaved_names"}
        self.build()
        for role in (role for role, factory in self.model_factories.items() if not factory.made):
            raise ConfigError(f"With these settings, there is no {role}. Leave {role}= out.")

    @abc.abstractmethod
    def build(self) -> None:
        """Creates the networks and optimisers."""

    @abc.abstractmethod
    def update(self, batch: Batch) -> Mapping[str, Tensor]:
        """Learns from one batch, and returns scalars. Their means over an iteration are logged."""

    @abc.abstractmethod
    def make_policy(self, scaling: Any) -> Any:
        """Returns a snapshot that acts, given the observations' `scaling`. It changes no state."""

    def make_network(
        self, name: str, outputs: int, *, index: int | None = None, actions: int = 0, **layers: Any
    ) -> "nn.Network":
        """Returns an initialised Keras model that maps a batch's observations to `outputs` numbers.

        Args:
            name: Names it. With `index`, which tells twins apart, it also seeds the weights.
            actions: The width of a further input, "actions", for a Q function.
            **layers: `hidden_sizes` and `activation`. `squash=True` applies tanh to the outputs.
                `encoder` is another network's, to share. `acts` says whether the outputs are
                an action's, and so whether it may see `critic_only` leaves. By default they are,
                if they are enough and its name is not "critic".
        """
        if layers.get("squash") and self.spec.actions.logit_width:
            raise ConfigError("squash_actions is for an action that has only Boxes. Leave it out.")
        spec, is_enough = self.spec, outputs >= self.spec.actions.output_width
        acts = layers.pop("acts", is_enough and not actions and name != "critic")
        if name in self.model_factories:
            return self._own_network(name, outputs, actions, acts, layers)
        read, tables = spec.network_inputs(is_critic=not acts), group_in(self.config, EnvSettings)
        self._reads_tables |= bool(read and read.tables)
        encoder = layers.pop("encoder", None) or self.encoder_factory.make(read)
        layers |= {"row_size": tables.row_size, "message_rounds": tables.message_rounds}
        network = nn.Network(
            name,
            nn.Architecture(**layers),
            spec.observations,
            outputs,
            encoder=encoder,
            action_width=actions,
            inputs_read=read,
            acts=acts,
            takes_actions=actions > 0 and not spec.critic_width,
        )
        network.initialize(seeding.stream(self.seed, name, *(() if index is None else (index,))))
        return network

    def _own_network(self, role: str, outputs: int, more: int, acts: bool, layers: State) -> Any:
        causes = {"squash": "squash_actions", "recurrent": "recurrent", "encoder": "share_encoder"}
        for key in (key for key in causes if layers.get(key)):
            raise ConfigError(
                f"{causes[key]} cannot go with your own {role}, as rlkit adds no layer to it."
            )
        spec, action = self.spec, self.spec.actions.tree
        ports = nn.Ports(
            role,
            outputs=action if acts else None,
            actions=action if more and not spec.critic_width else None,
            more=spec.critic_width if more else 0,
            takes_log_std=acts and outputs > spec.actions.output_width,
        )
        read = spec.network_inputs(is_critic=not acts, keeps_tables=True)
        model = self.model_factories[role].make(spec.observations, read, ports)
        return nn.OwnNetwork(role, model, read, outputs)

    def policy_from(
        self, network: "nn.Network", scaling: Scaling, std: Array | None = None
    ) -> Policy:
        """Returns a policy with a copy of the weights of a network from `make_network`.

        That needs `self.spec.actions.output_width` outputs: one for each Box component, in units
        of -1 to 1, then the logits. With a `std` for each Box component, the policy can sample.
        """
        self._acting = network
        return Policy(NetworkActor(self.spec, scaling, network.snapshot(), std))

    def make_optimizer(
        self, variables: Sequence[Tensor], rate: str = "learning_rate", *kind_and_options: Any
    ) -> "nn.keras.Optimizer":
        """Returns Adam, built for `variables`. Its learning rate follows the setting `rate`."""
        optimizer = nn.make_optimizer(variables, self.value_of(rate), *kind_and_options)
        self.follow(rate, optimizer.learning_rate)
        return optimizer

    def compile(self, step: Callable[..., Any]) -> "nn.Compiled":
        """Wraps a train step in `tf.function`, with XLA unless that would slow an encoder or a table down."""
        factories: list[Any] = [self.encoder_factory, *self.model_factories.values()]
        models = [factory.made[0] for factory in factories if factory.made]
        xla = not self._reads_tables and all(map(nn.suits_xla, models))
        # A user's model may have an operation that XLA lacks, and a device may have no XLA at all.
        self._compiled.append(nn.Compiled(step, xla=xla, is_xla_optional=True))
        return self._compiled[-1]

    def current(self, name: str) -> Tensor:
        """Returns this iteration's value of a setting that may be a schedule, for a train step."""
        return self._scheduled.get(name, vars(self.config)[name])

    def rng(self, name: str) -> np.random.Generator:
        """Returns this iteration's random stream of that name. Drawing from it keeps resumes exact."""
        if name not in self._streams:
            self._streams[name] = seeding.stream(self.seed, name, self.iteration)
        return self._streams[name]

    # What follows is for the agent and the experience.

    @classmethod
    def memory_needed(cls, config: Config, widths: Widths, rows: int) -> float:
        """The least RAM that the networks need to learn from `rows` at once."""
        inputs = {"flat": widths.vector + widths.pixels, "auto": widths.vector}.get(
            encoder_of(config), 1
        )
        cell, total = group_in(config, RecurrentSettings), 0
        gates = CELLS[cell.recurrent].gates * cell.recurrent_size if cell.recurrent else 0
        for role in cls.network_roles:
            sizes = inputs, *group_in(config, NetworkSettings).value_for(role, "hidden_sizes")
            weights = sum(a * b for a, b in itertools.pairwise((*sizes, widths.outputs)))
            weights += gates * (sizes[-1] + cell.recurrent_size)
            # A weight has a gradient, a copy in the policy and an optimiser's slot.
            total += 16 * weights + 8 * rows * (sum(sizes[1:]) + gates)
        return total

    def follow(self, name: str, variable: Tensor) -> None:
        """Keeps a variable at `value_of(name)`."""
        variable.assign(self.value_of(name))
        self._followers.append((name, variable))

    @property
    def by_group(self) -> Sequence[Self]:
        return (self,)

    def make_encoder_factory(self, given: EncoderBuilder | str | None) -> "nn.EncoderFactory":
        name, layout = encoder_of(self.config), self.spec.observations
        return nn.EncoderFactory(name, given, layout, self.seed, self.normalized_columns())

    def normalized_columns(self) -> Array | None:
        is_on = group_in(self.config, InputSettings).normalize_observations
        return self.spec.normalizable_columns() & is_on

    def architectures(self) -> State:
        """Of the user's own models, so that a checkpoint can rebuild those of Keras's own layers."""
        factories: State = self.model_factories.copy()
        if factories and "encoder" in users_models(self.config):  # The policy may not have it.
            factories["encoder"] = self.encoder_factory
        return {role: nn.architecture_of(x.made[0]) for role, x in factories.items() if x.made}

    def actor_snapshot(self, scaling: Scaling) -> Actor:
        """What collects. It has the latest weights."""
        return self.make_policy(scaling).actor

    def averaged_variables(self) -> Sequence[Tensor]:
        """Those that `policy_averaging` applies to."""
        return ()

    def averaged_policy(self, statistics: Any) -> Any:
        """What the user gets."""
        with taking(self._average, self.averaged_variables()):
            return self.make_policy(statistics)

    def value_of(self, name: str) -> float:
        """This iteration's value of a setting that may be a schedule, as a number."""
        return value_at(vars(self.config)[name], self.schedule_position)

    def start_from(self, actor: NetworkActor) -> None:
        self.make_policy(actor.scaling)
        if self._acting is None:
            raise Error(f"{type(self).__name__} acts with no network to give initial_policy to.")
        nn.copy_weights(actor.network, self._acting)

    def estimate(self, vector: Array, pixels: Array) -> float:
        """The value of one scaled observation, in the units of the batches' rewards."""
        raise Error("This algorithm learns no value function.")

    def begin_iteration(self, iteration: int, position: int) -> None:
        """`position` is in the unit that schedules count."""
        self.iteration, self.schedule_position, self._streams = iteration, position, {}
        for name, variable in self._followers:
            nn.write(variable, self.value_of(name))

    def finish_iteration(self) -> Metrics:
        """Checks the weights, and returns the scheduled values that the iteration used."""
        nn.require_finite_weights(*self.attributes_of(nn.keras.Model))
        if variables := self.averaged_variables():
            window = self.config.policy_averaging * self.iteration
            self._average = averaged(self._average, variables, window)
        return {name: self.value_of(name) for name in self._scheduled}

    def attributes_of(self, kind: type) -> list[Any]:
        """Also those in lists and dicts."""
        return [part for _, part in nn.leaves(self._parts()) if isinstance(part, kind)]

    def named_state(self) -> "nn.NamedState":
        return nn.NamedState(self, self._parts())

    def release(self) -> None:
        """Frees the traced graphs and XLA programs."""
        traced = [x for x in self._compiled if x.function.experimental_get_tracing_count()]
        for step in traced:
            step.drop_traces()
        if traced:  # Otherwise, spare the time of a full garbage collection.
            nn.free_dropped_traces()

    def _parts(self) -> State:
        return {name: part for name, part in vars(self).items() if name not in self.unsaved_names}
