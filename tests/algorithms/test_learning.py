"""Each algorithm learns. `scripts/benchmarks/run.py` runs the full budgets and more seeds."""

import gymnasium
import pytest
from absl.testing import parameterized

import rlkit
from scripts.examples import tasks
from tests.support.long import if_long


@pytest.mark.slow
class LearningTest(parameterized.TestCase):
    @parameterized.parameters(
        ("TRPO", "CartPole-v1", 60_000, {}, 400),
        *if_long(("TRPO", "CartPole-v1", 60_000, {"recurrent": "gru"}, 400)),
        ("PPO", "CartPole-v1", 60_000, {}, 400),
        ("ARS", "CartPole-v1", 100_000, {}, 400),
        ("ARS", "CartPole-v1", 100_000, {"hidden_sizes": (8,), "variant": "V2"}, 400),
        ("DDPG", "Pendulum-v1", 10_000, {}, -300),
        ("TD3", "Pendulum-v1", 10_000, {}, -300),
        ("SAC", "Pendulum-v1", 8_000, {}, -300),
        ("DQN", "CartPole-v1", 30_000, {}, 300),
        ("DQN", lambda: tasks.BitFlipping(10), 15_000, {"hindsight_goals": 4, "n_step": 1}, -6),
        ("TRPO", tasks.Cue, 60_000, {"recurrent": "gru"}, 0.95),
        *if_long(("PPO", tasks.Cue, 40_000, {"recurrent": "lstm"}, 0.95)),
        *if_long(("PPO", tasks.MixedAction, 60_000, {}, 0.8)),  # Random play scores 0.31 of 1.
        *if_long(("PPO", lambda: tasks.Catch(cells=4, zoom=2), 12_000, {}, 0.9)),
    )
    def test_reaches_a_good_return(self, algo, env, steps, overrides, expected):
        with getattr(rlkit, algo)(env, **overrides) as agent:
            policy = agent.train(steps, progress=False).policy
        self.assertGreaterEqual(rlkit.evaluate(policy, env, 20).mean, expected)

    def test_cue_is_beyond_a_policy_with_no_recurrence(self):
        policy = rlkit.TRPO(tasks.Cue).train(60_000, progress=False).policy
        self.assertLess(rlkit.evaluate(policy, tasks.Cue, 200).mean, 0.6)

    @pytest.mark.long
    def test_env_instance_learns_between_evaluations_on_it(self):
        env = gymnasium.make("CartPole-v1")
        agent = rlkit.PPO(env)
        means = [
            rlkit.evaluate(agent.train(10_000, progress=False).policy, env).mean for _ in range(3)
        ]
        self.assertGreater(means[-1], 300)

    @parameterized.parameters(("kuhn_poker", 40, 0.02), ("leduc_poker", 60, 0.4))
    def test_deep_cfr_nears_an_equilibrium(self, game, iterations, expected):
        policy = rlkit.DeepCFR(game).train(iterations, progress=False).policy
        self.assertLess(rlkit.nash_conv(policy, game), expected)
