"""The rows for tables, graphs and limits, each of which is scored against a rule or an exact answer."""

from dataclasses import replace
from typing import Any

import numpy as np

import rlkit
from rlkit.core.intervals import margin
from scripts.benchmarks.runner import Job, Row, Target
from scripts.benchmarks.scoring import Scores
from scripts.examples import battery, dispatch
from scripts.examples.constrained import ConstrainedMDP
from scripts.examples.independent_set import IndependentSet, least_degree

_LIMIT = 12.1  # Midway between the least cost and that of the best policy without a limit.


def dispatch_return(policy: Any, job: Job) -> Scores:
    return {"Return": dispatch.returns(getattr(policy, "act", policy), 300).mean()}


def against_dispatching_rule(policy: Any, job: Job) -> Scores:
    own, rule = (dispatch.returns(act, 300) for act in (policy.act, dispatch.rule))
    large = [
        dispatch.returns(act, 30, fewest=100, most=100).mean()
        for act in (policy.act, dispatch.rule)
    ]
    return {
        "Return": own.mean(),
        "Gain on the rule, low end of its interval": (own - rule).mean() - margin(own - rule),
        "Gain on 100 jobs, %": 100 * (1 - large[0] / large[1]),
    }


def against_least_degree(policy: Any, job: Job) -> Scores:
    def gain(episodes: int, **sizes: int) -> float:
        own, rule = (
            rlkit.evaluate(x, IndependentSet, episodes, env_kwargs=sizes)
            for x in (policy, least_degree)
        )
        return own.mean - rule.mean

    return {"Nodes more than the rule": gain(300), "On 100 nodes": gain(50, fewest=100, most=100)}


def against_linear_program(policy: Any, job: Job) -> Scores:
    env = ConstrainedMDP()
    total, cost = env.sums_of(np.array([policy.probabilities(x) for x in range(len(env.costs))]))
    return {
        "% of the best return": 100 * total / env.best_return(_LIMIT),
        "% of the limit": 100 * cost / _LIMIT,
    }


def saving_and_hours(policy: Any, job: Job) -> Scores:
    weeks = battery.score(getattr(policy, "act", policy))
    return {"Saving": weeks["saving"], "Hours over the limit": weeks["over_hours"]}


def entities() -> list[Row]:
    targets = (
        Target("Gain on the rule, low end of its interval", 0),
        Target("Gain on 100 jobs, %", 10),
    )
    flat = Row("PPO", dispatch.Dispatch, 300_000, dispatch_return, seeds=(0,))
    table = Row("PPO", dispatch.Dispatch, 300_000, against_dispatching_rule, targets=targets)
    table = replace(table, settings={"entities": {"jobs": "mask"}})
    flat = replace(flat, settings={"action_mask_key": "mask"})
    no_worse = Target("Nodes more than the rule", 0), Target("On 100 nodes", 0)
    return [
        *(replace(row, algo=algo) for algo in ("PPO", "TRPO") for row in (table, flat)),
        replace(flat, algo=dispatch.rule, budget=0, settings={}, label="The ATCSR rule"),
        Row("PPO", IndependentSet, 300_000, against_least_degree, digits=".2f", targets=no_worse),
    ]


def cost_limits() -> list[Row]:
    near = Target("% of the best return", 97), Target("% of the limit", 95, 105)
    small = Row("PPO", ConstrainedMDP, 200_000, against_linear_program, digits=".1f", targets=near)
    small = replace(small, settings={"cost_limits": {"cost": _LIMIT}})
    targets = Target("Saving", 100), Target("Hours over the limit", at_most=2.2)
    site = Row("PPO", battery.Battery, 2 * 10**6, saving_and_hours, digits=".1f", targets=targets)
    return [
        replace(site, settings={"cost_limits": {"cost": 2}, "env_kwargs": {"penalty": 0}}),
        replace(
            site, algo=battery.rule, budget=0, seeds=(0,), targets=(), label="A rule of ten lines"
        ),
        *(replace(small, algo=algo) for algo in ("PPO", "TRPO", "SAC")),
    ]
