"""Two-player Briscola with a deck of 20 cards, and a heuristic player for it.

Each player holds three cards, and need not follow suit. A face-up card names the trumps, and is drawn
last. Whoever takes more points in tricks wins 1. A card is `suit * ranks + rank`, and suit 0 is trumps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Cards = tuple[int, ...]


class Briscola:
    """Its tensor has what matters now, and not the order of the plays and draws."""

    def __init__(
        self, suits: int = 4, points: Sequence[int] = (2, 3, 4, 10, 11), hand: int = 3
    ) -> None:
        self.ranks, self.points, self.hand = len(points), [*points] * suits, hand
        self.size, self.total = len(self.points), sum(self.points)
        self.width = 5 + 4 * self.size

    def new_initial_state(self) -> "State":
        return State(self, tuple(range(self.size)), (0, 1) * self.hand)

    def num_players(self) -> int:
        return 2

    def num_distinct_actions(self) -> int:
        return self.size

    def name(self, card: int) -> str:
        suit, rank = divmod(card, self.ranks)
        return "JQKTA"[5 - self.ranks + rank] + "*hdc"[suit]

    def beats(self, card: int, lead: int) -> bool:
        return card > lead if card // self.ranks == lead // self.ranks else card < self.ranks


class State(NamedTuple):
    game: Briscola
    deck: Cards
    due: tuple[int, ...]  # The players who are about to draw.
    face: int | None = None
    hands: tuple[Cards, Cards] = ((), ())
    draws: tuple[tuple[int, int, int], ...] = ()  # The player, the card, and the tricks before.
    played: Cards = ()  # In finished tricks.
    scores: tuple[int, int] = (0, 0)
    leader: int = 0
    lead: int | None = None
    moves: tuple[int, ...] = ()

    def get_game(self) -> Briscola:
        return self.game

    def history(self) -> list[int]:
        return list(self.moves)

    def is_terminal(self) -> bool:
        return len(self.played) == self.game.size

    def is_chance_node(self) -> bool:
        return bool(self.due)

    def chance_outcomes(self) -> list[tuple[int, float]]:
        cards = range(self.game.ranks) if self.face is None else self.deck or (self.face,)
        chance = 1 / len(cards)
        return [(card, chance) for card in cards]

    def current_player(self) -> int:
        return self.leader if self.lead is None else 1 - self.leader

    def legal_actions(self) -> list[int]:
        return list(self.hands[self.current_player()])

    def returns(self) -> list[float]:
        payoff = float(np.sign(self.scores[0] - self.scores[1]))
        return [payoff, -payoff]

    def child(self, card: int) -> "State":
        game, deck, due, face, hands, draws, played, scores, leader, lead, moves = self
        player = due[0] if due else self.current_player()
        hand = hands[player]
        if due:
            deck = tuple([other for other in deck if other != card])
            if face is None:
                face = card
            else:
                hand, due = tuple(sorted((*hand, card))), due[1:]
                draws += ((player, card, len(played) // 2),)
        else:
            hand = tuple([other for other in hand if other != card])
            if lead is None:
                lead = card
            else:
                leader = player if game.beats(card, lead) else 1 - player
                won = game.points[card] + game.points[lead]
                scores = (scores[0], scores[1] + won) if leader else (scores[0] + won, scores[1])
                played, lead, due = (
                    (*played, lead, card),
                    None,
                    (leader, 1 - leader) if deck else (),
                )
        hands, moves = (hands[0], hand) if player else (hand, hands[1]), (*moves, card)
        return State(game, deck, due, face, hands, draws, played, scores, leader, lead, moves)

    def information_state_string(self, player: int) -> str:
        name = self.game.name
        hand, played = (" ".join(map(name, cards)) for cards in (self.hands[player], self.played))
        draws = " ".join(f"{name(x)}@{n}" for who, x, n in sorted(self.draws) if who == player)
        face, lead = ("-" if card is None else name(card) for card in (self.face, self.lead))
        return (
            f"P{player} face {face} hand {hand} table {lead} "
            f"score {self.scores[player]}-{self.scores[1 - player]} played {played} drew {draws}"
        )

    def information_state_tensor(self, player: int) -> np.ndarray:
        size, tensor = self.game.size, np.zeros(self.game.width, np.float32)
        tensor[player] = 1
        for row, cards in enumerate((self.hands[player], (self.face,), (self.lead,), self.played)):
            for card in cards:
                if card is not None:
                    tensor[2 + row * size + card] = 1
        tensor[-3:] = self.scores[player], self.scores[1 - player], len(self.deck)
        return tensor

    def action_to_string(self, player: int, card: int) -> str:
        return self.game.name(card)


def heuristic(state: State) -> dict[int, float]:
    """Leads low, takes in suit, trumps a valuable lead or to win the game, and else throws cheaply."""
    game, player, lead = state.game, state.current_player(), state.lead
    hand, points = state.hands[player], game.points

    def cost(card: int) -> int:
        return points[card] + 6 * (card < game.ranks)

    cheapest = min(hand, key=cost)
    if lead is None:
        return {cheapest: 1.0}
    takers = [card for card in hand if game.beats(card, lead)]
    missing = game.total / 2 - state.scores[player] - points[lead]
    if decisive := [card for card in takers if points[card] > missing]:
        return {decisive[0]: 1.0}
    if in_suit := [card for card in takers if card >= game.ranks]:
        return {max(in_suit, key=points.__getitem__): 1.0}
    if takers and max(points[lead], points[cheapest]) >= 10:
        return {min(takers, key=cost): 1.0}
    return {cheapest: 1.0}
