"""Everything that a policy knows about an env's spaces."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import gymnasium
import numpy as np

from rlkit.core.aliases import Array, State
from rlkit.core.errors import SpaceError
from rlkit.spaces.actions import ActionLayout
from rlkit.spaces.entities import EVALUATION_MARGIN, UNTRAINED, EntityOptions, declared, room_for
from rlkit.spaces.from_gymnasium import declared_paths
from rlkit.spaces.masks import GivenMask, KindsSeen, Mask, ObservedMask, RowMask
from rlkit.spaces.network_inputs import NetworkInputs
from rlkit.spaces.observations import ObservationLayout
from rlkit.spaces.ragged import MAX_EDGES, MAX_ROWS
from rlkit.spaces.tree import Sizes, SpaceTree

_RESETS = 32  # That show how long a Sequence or a Graph gets.


class EnvSpec:
    """An observation layout, an action layout, and where masks come from, if anywhere.

    `mask` reads one from the observation. Or `mask_source` is "info" or "method" and a name, and
    an env's `record` then has the field `legal`.
    """

    critic_width = 0  # Of the inputs that a critic gets besides the observation.

    def __init__(
        self,
        observations: SpaceTree,
        actions: SpaceTree,
        mask_key: str | None,
        mask_source: Sequence[str] | None = None,
        preprocessing: str | None = None,
        binary_masks: str = "auto",
    ) -> None:
        self._mask_key, self.mask_source, self.preprocessing = mask_key, mask_source, preprocessing
        self.binary_masks = binary_masks
        self.observations = ObservationLayout(observations)
        self.actions = ActionLayout(actions)
        self.observed_mask = None
        if mask_key is not None:
            self.observed_mask = ObservedMask(
                mask_key, self.observations, self.actions, binary_masks
            )
        self.mask: Mask | None = self.observed_mask
        flags = {
            action: (f"mask {leaf.name}", columns.start)
            for leaf, columns in self.observations.placed_leaves()
            for action in (actions.leaves if leaf.treatment.part == "mask" else ())
            if action.axis == leaf.axis
        }
        if flags:
            self.mask = RowMask(flags, self.actions, self.observed_mask)
        self.has_hidden = any(leaf.treatment.is_critic_only for leaf in observations.leaves)
        self.record = record = self.observations.record
        if mask_source and self.given_mask:
            fields = [(name, record[name]) for name in record.names or ()]
            self.record = np.dtype([*fields, ("legal", bool, (self.actions.logit_width,))], True)

    @functools.cached_property
    def given_mask(self) -> GivenMask:
        return GivenMask(self.actions, self.binary_masks)

    @property
    def has_tables(self) -> bool:
        return bool(self.observations.tree.sizes)

    @property
    def has_own_masks(self) -> bool:
        """Whether the env says more of what is legal than which rows are real."""
        return bool(self.observed_mask or self.mask_source)

    def network_inputs(self, **how: bool) -> NetworkInputs | None:
        """None where a network reads the records as they are. It takes `NetworkInputs`' keywords."""
        hides = self.has_hidden and not how.get("is_critic")
        if hides or (self.has_tables and not how.get("keeps_tables")):
            return NetworkInputs(self.observations, self.actions, **how)
        return None

    def legal(self, records: Array | Mapping[str, Array]) -> Array | None:
        """A flag for each logit, or None if these records have no mask."""
        names = records if isinstance(records, Mapping) else records.dtype.names or ()
        given = records["legal"] if "legal" in names else None
        if self.mask is None:
            return given
        legal = self.mask.of_flags(records["vector"])
        return legal if given is None else legal & given

    def check_vectors(self, vectors: Array, acting: Any, seen: KindsSeen) -> None:
        """Raises for a NaN, or for a mask that allows nothing in the rows that are `acting`."""
        self.observations.check_finite(vectors)
        if self.mask is not None:
            self.mask.checked(vectors[acting], seen)

    def allows(self, record: Array, action: Array) -> bool:
        """Whether a flat action is legal, given a batch of one record."""
        legal = self.legal(record)
        return legal is None or bool(self.actions.allowed_rows(legal, action[None])[0])

    @classmethod
    def of(
        cls,
        env: Any,
        mask_key: str | None = None,
        images: str = "auto",
        *others: Any,
        options: EntityOptions = UNTRAINED,
    ) -> Self:
        observations = SpaceTree.of(env.observation_space, "observation", images, mask_key)
        seen = functools.cache(lambda: _sizes_at_resets(env, observations))
        actions = SpaceTree.of(env.action_space, "action")
        spec = cls(*declared(observations, actions, options, mask_key, seen), mask_key, *others)
        if (mask := spec.observed_mask) is not None and mask.is_joined:
            masked = [leaf.path for leaf in mask.sources]
            if masked != [path for path in declared_paths(env.action_space) if path in masked]:
                raise SpaceError(
                    f"The mask {mask_key!r} joins the flags of several parts of the action, whose "
                    "keys are not declared in sorted order, so the order of the flags is unclear. "
                    "Make the mask a Dict with the action's keys."
                )
        return spec

    def normalizable_columns(self) -> Array:
        """Which columns of `vector` to normalise: not one-hot codes, flags or masks."""
        columns = self.observations.is_continuous.copy()
        if self.observed_mask is not None:
            columns[self.observed_mask.vector_columns] = False
        return columns

    def with_trees(self, observations: SpaceTree, actions: SpaceTree) -> "EnvSpec":
        others = self._mask_key, self.mask_source, self.preprocessing, self.binary_masks
        return EnvSpec(observations, actions, *others)

    def unmasked(self) -> "EnvSpec":
        return EnvSpec(self.observations.tree, self.actions.tree, None)

    def resized(self, sizes: Sizes) -> "EnvSpec":
        """The same with other numbers of rows and edges, and as many options in each pick."""
        for (table, is_edges), count in sizes.items():
            if count > (limit := MAX_EDGES if is_edges else MAX_ROWS):
                noun = "edges" if is_edges else "rows"
                raise SpaceError(f"{table!r} has {count:,} {noun}, and the limit is {limit:,}.")
        return self.with_trees(
            self.observations.tree.resized(sizes), self.actions.tree.resized(sizes)
        )

    def acting_in(self, env: Any) -> "EnvSpec":
        """A policy's way to read `env`.

        That may have other numbers of rows, lack what only critics see, and list the keys of its
        actions in another order.
        """
        observations, actions = _trees_of(env)
        own = self.resized(self._sizes_in(env, observations, actions)) if self.has_tables else self
        own = own.with_trees(own.observations.tree.lenient(), own.actions.tree)
        own.check_matches(env, "The policy")
        choosing = SpaceTree("action", actions.nesting, own.actions.tree.leaves)
        return self.with_trees(own.observations.tree, choosing)

    def _sizes_in(self, env: Any, observations: SpaceTree, actions: SpaceTree) -> Sizes:
        tree, theirs = self.observations.tree, {x.path: x for x in observations.leaves}
        sizes = {
            leaf.axis: twin.shape[0]
            for leaf in tree.leaves
            if leaf.axis and (twin := theirs.get(leaf.path)) and twin.shape and not twin.axis
        }
        for axis, count in _sizes_at_resets(env, observations).items():
            room = room_for(count * (not axis[1]), count * axis[1], EVALUATION_MARGIN)[axis[1]]
            sizes.setdefault(axis, max(room, tree.sizes.get(axis, 0)))
        options = {
            x.path: int(x.choice_counts()[0]) for x in actions.leaves if x.kind == "Discrete"
        }
        picks = [x for x in self.actions.tree.leaves if x.path in options]
        return sizes | {leaf.axis: options[leaf.path] for leaf in picks if leaf.axis}

    def check_matches(self, env: Any, owner: str) -> None:
        """Raises unless `env` has the spaces that `owner` was made for."""
        (observations, actions), own = _trees_of(env), self.observations.tree
        observations = observations.resized(own.sizes)
        if own.is_lenient and self.has_hidden:
            hidden = {leaf.path for leaf in own.leaves if leaf.treatment.is_critic_only}
            own, observations = (
                tree.only([x for x in tree.leaves if x.path not in hidden])
                for tree in (own, observations)
            )
        self._check_trees(own, observations, actions, owner)

    def check_continued_by(self, other: "EnvSpec") -> None:
        """Raises unless an agent on `other` can start from a policy on these spaces."""
        own = self.resized(other.observations.tree.sizes)
        mine, theirs = (spec._visible() for spec in (own, other))
        own._check_trees(mine, theirs, other.actions.tree, "initial_policy")
        for pair in ((mine, theirs), (own.actions.tree, other.actions.tree)):
            if [x.axis for x in pair[0].leaves] != [x.axis for x in pair[1].leaves]:
                raise SpaceError("initial_policy has other tables. Leave out entities and picks.")

    def _visible(self) -> SpaceTree:
        tree = self.observations.tree
        return tree.only([leaf for leaf in tree.leaves if not leaf.treatment.is_critic_only])

    def seen_by_policy(self, columns: Array) -> Array:
        """Takes a number for each column of `vector`, and drops those that only critics see."""
        inputs = self.network_inputs(keeps_tables=True)
        return inputs.of_columns(columns) if inputs else columns

    def check_same(self, other: "EnvSpec", owner: str) -> None:
        self._check_trees(
            self.observations.tree, other.observations.tree, other.actions.tree, owner
        )

    def _check_trees(
        self, own: SpaceTree, observed: SpaceTree, actions: SpaceTree, owner: str
    ) -> None:
        difference = own.difference(observed, exact=False)
        if difference := difference or self.actions.tree.difference(actions, exact=True):
            raise SpaceError(f"{owner} was made for other spaces: this env {difference}.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the description, which is smaller than the layouts."""
        return EnvSpec.from_description, (self.describe(),)

    def describe(self) -> State:
        return {
            "observation_space": self.observations.tree.describe(),
            "action_space": self.actions.tree.describe(),
            "action_mask_key": self._mask_key,
            "mask_source": self.mask_source,
            "preprocessing": self.preprocessing,
            "binary_masks": self.binary_masks,
        }

    @classmethod
    def from_description(cls, description: State) -> Self:
        return cls(
            SpaceTree.from_description(description["observation_space"], "observation"),
            SpaceTree.from_description(description["action_space"], "action"),
            description["action_mask_key"],
            description.get("mask_source"),
            description.get("preprocessing"),
            description.get("binary_masks", "auto"),
        )


def _trees_of(env: Any) -> tuple[SpaceTree, SpaceTree]:
    observations = SpaceTree.of(env.observation_space, "observation")
    return observations, SpaceTree.of(env.action_space, "action")


def _sizes_at_resets(env: Any, tree: SpaceTree) -> Sizes:
    """The most rows and edges of each Sequence and Graph. Only an ordinary env is asked."""
    sizes = Sizes()
    for seed in range(_RESETS) if tree.ragged_tables and isinstance(env, gymnasium.Env) else ():
        for axis, count in tree.sizes_in(env.reset(seed=seed)[0]).items():
            sizes[axis] = max(sizes.get(axis, 0), count)
    return sizes
