"""The Keras form of the card network's fixed first layer."""

from collections.abc import Mapping

from rlkit.networks.backend import Tensor, keras
from rlkit.networks.tensor_ops import tensor_ops
from rlkit.policies.strategies.cards import CardEncoder, Deck


class CardLayer(keras.Layer):
    """Stands in for an `ObservationEncoder`. Its snapshot needs no TensorFlow."""

    def __init__(self, cards: CardEncoder, tensor_width: int) -> None:
        super().__init__(name="cards", dtype="float32")
        self.cards, self.width = cards, tensor_width + len(cards.bias)
        self.built = True

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        return self.cards.ops(inputs["vector"], None, tensor_ops())


class CardLayers:
    """Stands in for an `EncoderFactory`."""

    is_used, made = False, ()  # No Keras model of the user's is, so XLA can compile the networks.

    def __init__(self, deck: Deck, tensor_width: int) -> None:
        self._cards, self._tensor_width = CardEncoder.of(deck), tensor_width

    def make(self) -> CardLayer:
        return CardLayer(self._cards, self._tensor_width)
