import functools
import re

import gymnasium
import numpy as np
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.spaces import EnvSpec, SpaceTree
from tests.support.agents import iterate, tiny
from tests.support.envs import Scripted, box, scripted

STEER, GAS = box(-3, -2), box(5, 6)
CAR = spaces.Dict(steer=STEER, gas=GAS)


def nested(depth, wrap=lambda part: spaces.Tuple((part,))):
    return functools.reduce(lambda part, _: wrap(part), range(depth), spaces.Discrete(2))


def steers_first(env, action):
    steer, gas = action.values()
    return float(steer[0] < 0 < gas[0])


class KeyOrderTest(parameterized.TestCase):
    def test_env_and_saved_policy_get_the_declared_order(self):
        env, folder = scripted(None, CAR, reward=steers_first), self.create_tempdir().full_path
        agent = tiny("ARS", env)
        self.assertEqual(iterate(agent, out=folder)[0]["return_mean"], 5)
        self.assertEqual(list(rlkit.load_policy(folder).act(np.zeros(2))), ["steer", "gas"])

    def test_evaluation_follows_the_order_of_its_own_env(self):
        policy = tiny("ARS", scripted(None, spaces.Dict(gas=GAS, steer=STEER))).policy
        self.assertEqual(
            rlkit.evaluate(policy, scripted(None, CAR, reward=steers_first), 1).mean, 5
        )

    def test_order_moves_no_column_at_any_depth(self):
        space = spaces.Tuple((spaces.Dict(turn=CAR, brake=spaces.Discrete(2)),))
        layout = EnvSpec.from_description(EnvSpec.of(Scripted(None, space)).describe()).actions
        rows = np.array([[1, -1, 0]], np.float32)
        for (action,) in (layout.decode(rows)[0], layout.decode_batch(rows)):
            self.assertEqual([*action, *action["turn"]], ["turn", "brake", "steer", "gas"])
            self.assertEqual([x.item() for x in layout.tree.split((action,))], [0, 6, -3])


class UnsupportedLeafTest(parameterized.TestCase):
    @parameterized.parameters(
        (spaces.Dict(image=box(), mission=spaces.Text(5), side=spaces.Discrete(2)), 2),
        (spaces.Dict(a=spaces.Text(5), b=box(), c=spaces.Tuple((spaces.OneOf([box()]),))), 1),
        (spaces.Tuple((spaces.Text(5), box())), 1),
    )
    def test_error_shows_a_line_that_drops_it(self, space, kept):
        names = {"env": Scripted(space), "gymnasium": gymnasium}
        with self.assertRaises(rlkit.Error) as caught:
            EnvSpec.of(names["env"])
        exec(re.search("env = .*", str(caught.exception))[0], names)
        self.assertLen(EnvSpec.of(names["env"]).observations.tree.leaves, kept)

    def test_no_line_is_shown_that_would_drop_everything(self):
        with self.assertRaisesRegex(rlkit.Error, r"Convert it in a wrapper\.$"):
            SpaceTree.of(spaces.Dict(mission=spaces.Text(5)), "observation")


class LimitTest(parameterized.TestCase):
    @parameterized.product(
        role=("observation", "action"),
        case=(
            (lambda: spaces.Discrete(10**7), "10,000,000 options.*limit is 8,388,608"),
            (lambda: spaces.Discrete(2**63 - 1), "limit is 8,388,608"),
            (lambda: spaces.MultiDiscrete([2**62] * 4), "limit is 8,388,608"),
            (lambda: spaces.Tuple([spaces.Discrete(10**6)] * 10), r"\[8\].*limit is 8,388,608"),
            (lambda: spaces.MultiBinary(10**12), "limit is 8,388,608"),
            (lambda: nested(500), "more than 200 deep"),
            (lambda: nested(500, lambda part: spaces.Dict(a=part)), "more than 200 deep"),
        ),
    )
    def test_absurd_space_is_refused_in_one_line(self, role, case):
        def make():
            env = Scripted()
            setattr(env, f"{role}_space", case[0]())
            return env

        with self.assertRaisesRegex(rlkit.Error, case[1]) as caught:
            tiny("PPO", make)
        self.assertRegex(str(caught.exception), r"\A.{,300}\Z")

    def test_spaces_at_the_limits_are_taken(self):
        for space in (nested(200), spaces.Discrete(2**23)):
            description = SpaceTree.of(space, "action").describe()
            self.assertLen(SpaceTree.from_description(description, "action").leaves, 1)
