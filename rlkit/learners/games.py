"""What the learners that play games share."""

from typing import Any

from rlkit.core import seeding
from rlkit.games.game_spec import GameSpec
from rlkit.learners.learner import Learner
from rlkit.networks.lazy import nn
from rlkit.networks.options import EncoderBuilder
from rlkit.policies.strategies.board import BOARD_SOURCE
from rlkit.policies.strategies.cards import CARDS_SOURCE, CardEncoder
from rlkit.policies.strategies.counts import COUNTS_SOURCE, CountEncoder
from rlkit.spaces import ActionLayout, ObservationLayout, SpaceTree


class GameLearner(Learner):
    """An encoder takes the information-state tensor."""

    spec: GameSpec

    def make_encoder_factory(self, given: EncoderBuilder | str | None) -> Any:
        deck, board, rng = self.spec.deck, self.spec.board, seeding.stream(self.seed, "encoder")
        if self.config.encoder == CARDS_SOURCE and deck:
            return nn.GameLayers(lambda: nn.FixedLayer(CardEncoder.of(deck), self.spec.width))
        if self.config.encoder == COUNTS_SOURCE:
            counts = CountEncoder(self.spec.counts)
            return nn.GameLayers(lambda: nn.FixedLayer(counts, self.spec.width))
        if self.config.encoder == BOARD_SOURCE and board:
            return nn.GameLayers(lambda: nn.BoardLayer(board, rng))
        layout = ObservationLayout.of_vector(self.spec.width)
        return nn.EncoderFactory(self.config.encoder, given, layout, self.seed)

    def normalized_columns(self) -> None:
        return None

    @property
    def action_tree(self) -> SpaceTree:
        return ActionLayout.of_choice(self.spec.actions).tree

    def own_game_network(self, name: str, width: int, ports: "nn.Ports") -> Any:
        model = self.model_factories[ports.role].make(
            ObservationLayout.of_vector(width), None, ports
        )
        return nn.OwnNetwork(name, model, None, ports.width)

    def game_network(
        self, name: str, layers: "nn.Architecture", outputs: int, more: int, is_critic: bool = False
    ) -> "nn.Network":
        """It is not yet initialised. So many `more` inputs go past any encoder."""
        if is_critic and "critic" in self.model_factories:
            ports = nn.Ports("critic", more=more, needs_more=False)
            return self.own_game_network(name, self.spec.width, ports)
        if not is_critic and "actor" in self.model_factories:
            ports = nn.Ports("actor", self.action_tree, seats=more)
            return self.own_game_network(name, self.spec.width, ports)
        encoder = self.encoder_factory.make()
        return nn.Network(
            name, layers, self.spec.width, outputs, encoder=encoder, action_width=more
        )
