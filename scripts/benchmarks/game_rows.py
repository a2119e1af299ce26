"""The rows for game solving: distance from an equilibrium, and matches against a rule."""

from dataclasses import replace
from typing import Any

import numpy as np

import rlkit
from scripts.benchmarks.holdem_response import FlopHoldem, play_of
from scripts.benchmarks.runner import Job, Row, Target
from scripts.benchmarks.scoring import Scores
from scripts.examples import briscola

FOUR = "openspiel:connect_four"
BRISCOLA = "scripts.examples.briscola:Briscola"
HOLDEM = (
    "openspiel:universal_poker(betting=limit,numPlayers=2,numRounds=2,blind=50 100,"
    "raiseSize=100 100,firstPlayer=1 2,maxRaises=3 3,numSuits=4,numRanks=13,numHoleCards=2,"
    "numBoardCards=0 3)"
)
_TUNED_ON = {
    "Goofspiel, 4 cards": "goofspiel(num_cards=4,imp_info=True,points_order=random)",
    "Battleship, 2 by 2": "battleship(board_width=2,board_height=2,ship_sizes=[2],ship_values=[1],"
    "num_shots=3,allow_repeated_shots=False)",
    "Sheriff": "sheriff",
}
_UNSEEN = {
    "Tiny Bridge": "openspiel:tiny_bridge_2p",
    "First-price auction": "openspiel:first_sealed_auction",
    "Kuhn poker, 4 players": "openspiel:kuhn_poker(players=4)",
}
_RATIO, _FOUND = "Times that of discounted_cfr", "% of the truth"
_SEARCHING, _ALONE = "200 simulations against MCTS 1,000", "The network against MCTS 200"
_EARLIER = "Least payoff against ten earlier policies"
_WORST, _HOLDING = "Worst payoff with 50 simulations", "50 simulations against holding at 20"


def exact_nash_conv(policy: Any, job: Job) -> Scores:
    return {"NashConv": rlkit.nash_conv(policy, job.row.task)}


def beside_tabular_cfr(policy: Any, job: Job) -> Scores:
    game = job.row.task
    own, tabular = (rlkit.nash_conv(x, game) for x in (policy, rlkit.discounted_cfr(game, 100)))
    return {"NashConv": own, _RATIO: own / tabular}


def against_heuristic(policy: Any, job: Job) -> Scores:
    return {"Payoff against the heuristic": rlkit.match(policy, briscola.heuristic, BRISCOLA).mean}


def holdem_nash_conv(policy: Any, job: Job) -> Scores:
    return {"NashConv, mbb/g": FlopHoldem().exact(play_of(policy))}


def bound_beside_truth(policy: Any, job: Job) -> Scores:
    game = job.row.task
    if game == HOLDEM:
        # An upper bound stands in for the truth, so the fraction errs on the low side.
        truth, seconds = FlopHoldem().bounds(play_of(policy), 400, symmetric=True)[1] / 10, 240
    else:
        truth, seconds = rlkit.nash_conv(policy, game), 45
    bound = rlkit.nash_conv_lower_bound(
        policy, game, seed=job.seed, seconds=seconds, progress=False
    )
    return {"NashConv": truth, _FOUND: 100 * bound.low / truth}


def lower_bounds() -> list[Row]:
    small = Row("DeepCFR", None, 0, bound_beside_truth, "iterations", digits=".3g")
    small = replace(small, targets=(Target(_FOUND, 80),))
    poker = replace(small, task_label="Flop hold'em", targets=(Target(_FOUND, 50),))
    return [
        replace(small, task="openspiel:leduc_poker", budget=30, task_label="Leduc"),
        replace(small, task="openspiel:liars_dice", budget=15, task_label="Liar's Dice"),
        replace(poker, task=HOLDEM, budget=60, seeds=(0,)),
    ]


def listable_games() -> list[Row]:
    row = Row("DeepCFR", None, 100, beside_tabular_cfr, "iterations", digits=".3g")
    near = (Target(_RATIO, at_most=4),)
    timed = replace(row, score=exact_nash_conv, unit="seconds")
    return [
        *(
            replace(row, task=f"openspiel:{x}", task_label=n, targets=near)
            for n, x in _TUNED_ON.items()
        ),
        *(replace(row, task=game, task_label=name) for name, game in _UNSEEN.items()),
        replace(timed, task="openspiel:leduc_poker", budget=90, task_label="Leduc"),
        replace(timed, task="openspiel:liars_dice", budget=80, task_label="Liar's Dice"),
    ]


def against_mcts(policy: Any, job: Job) -> Scores:
    game = job.row.task
    return {
        _SEARCHING: rlkit.match(policy.with_search(200), "mcts:1000", game, 25).mean,
        _ALONE: rlkit.match(policy, "mcts:200", game, 100).mean,
    }


def against_deep_mcts_too(policy: Any, job: Job) -> Scores:
    deep = rlkit.match(policy.with_search(200), "mcts:10000", job.row.task, 15).mean
    return against_mcts(policy, job) | {"200 simulations against MCTS 10,000": deep}


def against_best_response(policy: Any, job: Job) -> Scores:
    """Plays every line against the searching strategy, from both seats."""
    bot = policy.with_search(50)

    def least(state: Any, seat: int) -> float:
        if state.is_terminal():
            return state.returns()[seat]
        is_own = state.current_player() == seat
        actions = (
            np.flatnonzero(bot.probabilities_of([state])[0]) if is_own else state.legal_actions()
        )
        return min(least(state.child(int(action)), seat) for action in actions)

    return {
        _WORST: min(least(rlkit.load_game(job.row.task).new_initial_state(), x) for x in (0, 1))
    }


def holds_at_20(state: Any) -> dict[int, float]:
    """For OpenSpiel's pig, whose actions are to roll and to stop."""
    if len(legal := state.legal_actions()) == 1:
        return {legal[0]: 1.0}
    return {int(int(str(state).partition("Turn total: ")[2].split()[0]) >= 20): 1.0}


def against_holding(policy: Any, job: Job) -> Scores:
    return {_HOLDING: rlkit.match(policy.with_search(50), holds_at_20, job.row.task, 1500).mean}


def alpha_zero() -> list[Row]:
    row = Row("AlphaZero", None, 300, against_mcts, "seconds", seeds=(0, 1), digits=".2f")
    wins, even = Target(_SEARCHING, 0.6), Target(_ALONE, 0)
    return [
        replace(row, task=FOUR, budget=1800, score=against_deep_mcts_too, targets=(wins, even)),
        replace(row, task="openspiel:breakthrough(rows=6,columns=6)", targets=(wins,)),
        replace(
            row,
            task="openspiel:tic_tac_toe",
            budget=120,
            score=against_best_response,
            targets=(Target(_WORST, 0, on_every_seed=True),),
        ),
        replace(
            row,
            task="openspiel:pig",
            budget=600,
            score=against_holding,
            targets=(Target(_HOLDING, 0),),
        ),
    ]


def ppo_in_stages(job: Job) -> list[Any]:
    """The policies at the ends of eleven equal parts of the row's seconds."""
    row = job.row

    def train_to(seconds: float) -> Any:
        return agent.train(10**12, callback=lambda x: x["seconds"] >= seconds, progress=False)

    with rlkit.PPO(row.task, seed=job.seed, **row.settings) as agent:
        return [train_to(row.budget * stage / 11).policy for stage in range(1, 12)]


def against_earlier(train: Any, job: Job) -> Scores:
    *earlier, last = train(job)
    return {
        _EARLIER: min(rlkit.match(last, policy, FOUR, 200).mean for policy in earlier),
        "Against MCTS 50": rlkit.match(last, "mcts:50", FOUR, 100).mean,
    }


def opponent_pool() -> list[Row]:
    row = Row(ppo_in_stages, FOUR, 1800, against_earlier, "seconds", seeds=(0, 1), digits=".2f")
    pooled = replace(row, settings={"opponent_pool": 16}, targets=(Target(_EARLIER, -0.1),))
    return [replace(pooled, label="PPO, `opponent_pool=16`"), replace(row, label="PPO")]


def large_games() -> list[Row]:
    cards = Row(
        "MMD", BRISCOLA, 180, against_heuristic, "seconds", digits=".3f", task_label="Briscola"
    )
    poker = Row(
        "DeepCFR", HOLDEM, 1000, holdem_nash_conv, "iterations", "deep_cfr_holdem", seeds=(0,)
    )
    return [
        replace(cards, targets=(Target("Payoff against the heuristic", 0.1),)),
        replace(cards, algo="DeepCFR", targets=(Target("Payoff against the heuristic", 0),)),
        replace(
            poker,
            task_label="Flop hold'em",
            digits=".1f",
            targets=(Target("NashConv, mbb/g", at_most=37),),
            published="[37](https://arxiv.org/abs/1811.00164)",
        ),
    ]
