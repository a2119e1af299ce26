"""Tables, sequences and graphs as leaves of an observation."""

import gymnasium
import numpy as np
from absl.testing import parameterized
from gymnasium import spaces
from hypothesis import given, strategies as st

import rlkit
from rlkit.policies.leaf_normalizer import normalizer_for
from rlkit.spaces import EnvSpec
from rlkit.spaces.entities import EntityOptions
from tests.support.agents import tiny
from tests.support.envs import Scripted, box
from tests.support.tables import Largest

ROW = spaces.Dict(kind=spaces.Discrete(3, start=1), place=box(-5, 5, (2,)))
RAGGED = [
    spaces.Sequence(box(-5, 5, (2,))),
    spaces.Sequence(ROW),
    spaces.Sequence(ROW, stack=True),
    spaces.Sequence(spaces.Tuple([spaces.MultiBinary([2]), spaces.MultiDiscrete([2, 3])])),
    spaces.Graph(box(-5, 5, (2,)), spaces.Discrete(3)),
    spaces.Graph(spaces.Discrete(4), None),
]


class Spaces:
    def __init__(self, observation_space, action_space=None):
        self.observation_space, self.action_space = observation_space, action_space or box()


def spec_of(env, mask_key=None, **options):
    return EnvSpec.of(env, mask_key, options=EntityOptions(**options))


class RaggedTest(parameterized.TestCase):
    @parameterized.parameters(range(len(RAGGED)))
    def test_a_space_survives_its_description(self, index):
        spec = EnvSpec.from_description(spec_of(Spaces(RAGGED[index])).describe())
        self.assertEqual(spec.observations.tree.to_space(), RAGGED[index])

    @given(st.sampled_from(RAGGED), st.integers(0, 99))
    def test_a_vector_envs_batch_packs_as_its_members_do(self, space, seed):
        (space := spaces.Dict(things=space, clock=box())).seed(seed)
        members, layout = [space.sample() for _ in range(3)], spec_of(Spaces(space)).observations
        utils, records = gymnasium.vector.utils, np.zeros(3, layout.record)
        batch = utils.concatenate(space, members, utils.create_empty_array(space, 3))
        layout.batch_writer(records)(np.arange(3), batch)
        np.testing.assert_array_equal(records["vector"], layout.pack(members)["vector"])

    def test_a_sequence_is_flags_and_then_rows(self):
        layout = spec_of(Spaces(RAGGED[1]), max_rows=3).observations
        rows = ({"kind": 3, "place": [1, 2]}, {"kind": 1, "place": [3, 4]})
        expected = [1, 1, 0, *(0, 0, 1), *(1, 0, 0), *(1, 0, 0), 1, 2, 3, 4, 0, 0]
        np.testing.assert_array_equal(layout.pack([rows])["vector"][0], expected)

    @parameterized.parameters(
        (0, (np.zeros(2),) * 4, "room for 3. Raise max_rows"),
        (0, (np.zeros(3),), r"shape \(1, 2\)"),
        (0, 7, "should be a sequence"),
        (1, ({"kind": 0, "place": [0, 0]},), "holds 0"),
        (
            4,
            spaces.GraphInstance(np.zeros((2, 2)), np.zeros(1, int), np.array([[0, 2]])),
            "ends at node 2",
        ),
        (
            4,
            spaces.GraphInstance(np.zeros((2, 2)), np.zeros(2, int), np.array([[0, 1]])),
            "are 1 edges",
        ),
        (
            4,
            spaces.GraphInstance(np.zeros((2, 2)), np.zeros(3, int), np.zeros((3, 2), int)),
            "max_edges",
        ),
        (4, {"nodes": []}, "GraphInstance"),
    )
    def test_a_wrong_member_is_named(self, index, value, message):
        with self.assertRaisesRegex(rlkit.Error, message):
            spec_of(Spaces(RAGGED[index]), max_rows=3, max_edges=2).observations.pack([value])


class SettingsTest(parameterized.TestCase):
    def test_statistics_are_those_of_the_real_rows_in_every_slot(self):
        spec, env = spec_of(Largest(), entities={"items": "real"}), Largest()
        seen = [env.reset(seed=seed)[0] for seed in range(20)]
        real = np.concatenate([x["items"][x["real"] == 1] for x in seen])
        for observation in seen:
            observation["items"][observation["real"] == 0] = 1e6
        (normalizer := normalizer_for(spec, True, False)).observe(spec.observations.pack(seen))
        scaling = normalizer.scaling()
        np.testing.assert_allclose(scaling.mean[:10], np.tile(real.mean(axis=0), 5), atol=1e-6)
        np.testing.assert_allclose(scaling.scale[:10], np.tile(1 / real.std(axis=0), 5), rtol=1e-5)

    @parameterized.parameters((2, None), (5, "items"), (40, "items"))
    def test_whether_a_discrete_picks_a_row_follows_from_the_lengths(self, options, table):
        (env := Largest("sequence")).action_space = spaces.Discrete(options)
        self.assertEqual(spec_of(env).actions.tree.leaves[0].treatment.table, table)

    def test_a_few_more_options_than_rows_are_ambiguous_until_picks_says(self):
        (env := Largest("sequence")).action_space = spaces.Discrete(8)
        with self.assertRaisesRegex(rlkit.Error, 'picks="items" if it does'):
            spec_of(env)
        self.assertIsNone(spec_of(env, picks="none").mask)
        self.assertEqual(spec_of(env, picks="items").observations.tree.sizes, {("items", False): 8})

    def test_two_tables_of_one_length_need_picks(self):
        table, choice = box(-1, 1, (4, 2)), spaces.Discrete(4)
        env = Spaces(spaces.Dict(jobs=table, tools=table), spaces.Dict(job=choice, tool=choice))
        tables = {"entities": {"jobs": None, "tools": "none"}}
        with self.assertRaisesRegex(rlkit.Error, "'jobs' or 'tools'"):
            spec_of(env, **tables)
        actions = spec_of(env, picks="job=jobs, tool=tools", **tables).actions.tree
        self.assertEqual([leaf.treatment.table for leaf in actions.leaves], ["jobs", "tools"])

    @parameterized.parameters(
        ({"entities": {"item": "real"}}, "Did you mean 'items'"),
        ({"entities": {"items": "time"}}, "first axis"),
        ({"entities": {"real": "items"}}, "one axis"),
        ({"picks": "time"}, "one table"),
        ({"critic_only": ["items", "real", "time"]}, "leaves nothing"),
        ({"entities": {"items": "real"}, "critic_only": ["real"]}, "needs to act"),
        ({"max_rows": 10**5}, "at most 4096"),
        ({"entities": {"items": "real"}, "share_encoder": True}, "share_encoder cannot"),
    )
    def test_wrong_settings_are_refused(self, settings, message):
        with self.assertRaisesRegex(rlkit.Error, message):
            tiny("PPO", Largest, **settings)

    def test_a_box_with_an_entry_for_each_row_is_refused(self):
        with self.assertRaisesRegex(rlkit.Error, "only a Discrete can refer to rows"):
            spec_of(Spaces(box(-1, 1, (4, 2)), box(-1, 1, (4,))), entities={"observation": None})

    def test_a_table_past_the_limit_is_refused(self):
        with self.assertRaisesRegex(rlkit.Error, "limit is 4,096"):
            spec_of(Spaces(box(-1, 1, (5000, 1))), entities={"observation": None})


class CheckTest(parameterized.TestCase):
    def test_it_points_out_a_table_until_that_is_declared(self):
        report = rlkit.check(Largest, action_mask_from="method", steps=50)
        self.assertIn("""entities={"items": "real"}""", " ".join(report.warnings))
        report = rlkit.check(Largest, entities={"items": "real"}, steps=50)
        self.assertEqual((report.errors, report.warnings), ([], []))
        self.assertIn("picks a row of items", report.summary)

    @parameterized.parameters("sequence", "graph")
    def test_its_random_actions_pick_real_rows(self, form):
        report = rlkit.check(lambda: Largest(form), steps=100)
        self.assertEqual(report.errors, [])

    def test_a_window_of_prices_is_no_table(self):
        report = rlkit.check(lambda: Scripted(box(-1, 1, (16, 3))), steps=20)
        self.assertNotIn("entities", " ".join(report.warnings))
