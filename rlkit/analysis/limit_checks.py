"""Says whether a policy keeps to its `cost_limits`."""

import statistics
from collections.abc import Callable, Mapping

from rlkit.analysis.evaluation import Evaluation
from rlkit.analysis.scores import Score

_FEWEST, _MOST, _STEPS = 10, 400, 20_000  # Episodes of a check, and about how many steps they take.
_BROKEN = -1e12


def score_within(result: Evaluation, limits: Mapping[str, float]) -> float:
    """The mean return. Over a limit, it is below any return, and lower the further it is over."""
    excess = 0.0
    for key, limit in limits.items():
        if (mean := statistics.fmean(result.info_sums[key])) > limit:
            excess += (mean - limit) / (abs(limit) or 1)
    return _BROKEN * (1 + excess) if excess else result.mean


def verdicts(
    play: Callable[[int, bool], Evaluation], limits: Mapping[str, float]
) -> list[tuple[bool, str]]:
    """For each limit, whether it is broken, and what to say. `play` takes episodes and `deterministic`."""
    greedy = play(_FEWEST, True)
    if (episodes := min(int(_STEPS / statistics.fmean(greedy.lengths)), _MOST)) > _FEWEST:
        greedy = play(episodes, True)
    sampled, results = None, []
    for key, limit in limits.items():
        mean, low = _mean_and_low(greedy, key)
        found = f"{key} is {mean:,.3g} an episode, over {len(greedy.returns)} episodes"
        if low <= limit:
            how = "within" if mean <= limit else "above, but within chance of,"
            results.append((False, f"{found}, which is {how} its limit of {limit:g}."))
            continue
        sampled = sampled or play(len(greedy.returns), False)
        mean, low = _mean_and_low(sampled, key)
        advice = "Train for longer, or check that any policy can meet it."
        other = f"Sampled actions break it too, with {mean:,.3g}. {advice}"
        if low <= limit:
            other = f"Only sampled actions meet it, with {mean:,.3g}, so act with rng=. An export cannot."
        text = f"The policy breaks its limit of {limit:g}: with its most likely actions, {found}. {other}"
        results.append((True, text))
    return results


def _mean_and_low(result: Evaluation, key: str) -> tuple[float, float]:
    score = Score.of(key, result.info_sums[key], "episodes")
    return score.mean, score.interval[0] if score.interval else score.mean
