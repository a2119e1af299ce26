import numpy as np
from absl.testing import parameterized
from gymnasium import spaces

import rlkit
from rlkit.spaces import ActionLayout, ObservationLayout, SpaceTree
from tests.support.envs import box, nested_space


def observation_layout(space):
    return ObservationLayout(SpaceTree.of(space, "observation"))


def action_layout(space):
    return ActionLayout(SpaceTree.of(space, "action"))


def flat(space, observation):
    return observation_layout(space).pack([observation])["vector"][0].tolist()


def decoded(space, *row):
    return action_layout(space).decode(np.array([row], np.float32))[0]


class ObservationTest(parameterized.TestCase):
    @parameterized.parameters(
        (spaces.Dict(a=box(-np.inf, np.inf, (8, 10)), b=spaces.Discrete(2)), 82),
        (spaces.Tuple((box(-np.inf, np.inf, (8, 10)), spaces.Discrete(2))), 82),
        (spaces.Tuple((box(-np.inf, np.inf, (8, 10)), spaces.Discrete(5))), 85),
        (spaces.MultiDiscrete([[2, 3], [4, 5]]), 14),
        (spaces.MultiBinary((2, 3)), 6),
        (nested_space(), 12),
        (box(shape=()), 1),
    )
    def test_width(self, space, width):
        self.assertEqual(observation_layout(space).width, width)
        self.assertLen(flat(space, space.sample()), width)

    def test_starts_offset_the_one_hot_code(self):
        self.assertEqual(flat(spaces.Discrete(4, start=5), 6), [0, 1, 0, 0])
        self.assertEqual(
            flat(spaces.MultiDiscrete([2, 3], start=[-1, 10]), [0, 10]), [0, 1, 1, 0, 0]
        )

    def test_scalar_box_takes_a_python_float(self):
        self.assertEqual(flat(box(shape=()), 0.5), [0.5])

    def test_leaves_are_found_by_name(self):
        for space in (spaces.Dict(a=box(), b=box()), spaces.Dict(b=box(), a=box())):
            self.assertEqual(flat(space, {"b": [0.5], "a": [0.25]}), [0.25, 0.5])

    def test_image_stays_uint8(self):
        space = spaces.Dict(image=box(0, 255, (2, 2, 1), np.uint8), speed=box())
        record = observation_layout(space).pack([{"image": np.full((2, 2, 1), 200), "speed": [1]}])
        self.assertEqual(record["pixels"].dtype, np.uint8)
        self.assertEqual(record["pixels"].tolist(), [[200] * 4])
        self.assertEqual(record.itemsize, 8)

    def test_float64_keeps_its_precision(self):
        self.assertEqual(flat(box(0, 2000, dtype=np.float64), [1000.00001]), [1000.00001])

    @parameterized.parameters(
        (spaces.Text(4), "Text"),
        (spaces.OneOf([box(), spaces.Discrete(2)]), "OneOf"),
    )
    def test_unsupported_space_is_named(self, space, kind):
        with self.assertRaisesRegex(rlkit.Error, rf"observation\['a'\]\[1\] is {kind}.*takes Box"):
            observation_layout(spaces.Dict(a=spaces.Tuple((box(), space))))

    @parameterized.parameters(
        (box(shape=(3,)), np.zeros(1, np.float32), r"\['x'\].*shape \(3,\).*shape \(1,\)"),
        (box(shape=(2, 3)), np.zeros((3, 2)), r"\['x'\].*shape \(2, 3\).*shape \(3, 2\)"),
        (box(), "high", r"\['x'\] should be numbers.*'high'"),
        (box(), None, r"\['x'\] should be numbers.*None"),
        (box(shape=(2,)), [0, np.nan], r"\['x'\].*NaN at index \[1\]"),
        (spaces.Discrete(3), -1, r"\['x'\].*Discrete\(3\).*-1"),
        (spaces.Discrete(3), 3, r"\['x'\].*Discrete\(3\).*holds 3"),
        (spaces.Discrete(3), 1.5, r"\['x'\].*1.5"),
        (spaces.MultiDiscrete([2, 2]), [0, 2], r"\['x'\].*holds 2"),
        (spaces.MultiBinary(2), [0, 2], r"\['x'\].*holds 2"),
        (box(0, 255, (1, 2), np.uint8), [[0.5, 1]], r"\['x'\].*0.5"),
        (spaces.Dict(y=box()), {}, r"\['x'\]\['y'\] is missing"),
        (spaces.Dict(y=box()), {"y": [0], "z": 1}, r"\['x'\]\['z'\] is not in the space"),
        (spaces.Tuple((box(), box())), ([0],), r"\['x'\] should be a tuple of 2"),
    )
    def test_bad_value_is_named(self, space, value, message):
        with self.assertRaisesRegex(rlkit.Error, message):
            flat(spaces.Dict(x=space), {"x": value})


class ActionTest(parameterized.TestCase):
    def test_nested_action_has_one_column_for_each_choice(self):
        action = decoded(nested_space(), *[0.5] * 6, 3, 0, 1)
        self.assertEqual(action_layout(nested_space()).width, 9)
        self.assertEqual(action["grid"].tolist(), [[0.5] * 3] * 2)
        self.assertEqual((action["rest"][0], action["rest"][1]["bits"].tolist()), (3, [0, 1]))

    def test_starts_offset_the_choices(self):
        self.assertEqual([decoded(spaces.Discrete(3, start=-1), i) for i in range(3)], [-1, 0, 1])
        self.assertEqual(
            decoded(spaces.MultiDiscrete([2, 3], start=[-1, 10]), 1, 2).tolist(), [0, 12]
        )

    @parameterized.parameters(
        (spaces.MultiDiscrete([[2, 3], [4, 5]], dtype=np.int32),), (spaces.MultiBinary((2, 3)),)
    )
    def test_shape_and_dtype_are_kept(self, space):
        action = decoded(space, *np.ones(np.prod(space.shape)))
        self.assertEqual((action.shape, action.dtype), (space.shape, space.dtype))

    def test_integer_box_gives_each_value_an_equal_part(self):
        rows = np.linspace(-1, 1, 6000, dtype=np.float32)[:, None]
        actions = action_layout(box(-2, 3, dtype=np.int32)).decode_batch(rows)
        values, counts = np.unique(actions, return_counts=True)
        self.assertEqual(actions.dtype, np.int32)
        self.assertEqual(values.tolist(), [-2, -1, 0, 1, 2, 3])
        np.testing.assert_allclose(counts, 1000, atol=1)

    @parameterized.parameters((0.0, 0.1, np.float64), (0.01, 1.0, np.float32))
    def test_saturated_action_is_the_bound(self, low, high, dtype):
        space = box(low, high, dtype=dtype)
        self.assertEqual((decoded(space, -1), decoded(space, 1)), (space.low, space.high))

    def test_each_component_has_its_own_kind_of_bounds(self):
        largest = np.finfo(np.float32).max
        low, high = np.float32([-np.inf, 0, 2, -largest]), np.float32([np.inf, np.inf, 2, largest])
        space = spaces.Box(low, high)
        self.assertEqual(decoded(space, -3, -3, -3, -3).tolist(), [-3, 0, 2, -3])
        for size in (-largest, largest):
            action = decoded(space, *[size] * 4)
            self.assertTrue(space.contains(action) and np.isfinite(action).all())

    @parameterized.parameters(np.int64, np.uint64)
    def test_widest_integer_box_does_not_wrap(self, dtype):
        space = box(np.iinfo(dtype).min, np.iinfo(dtype).max, dtype=dtype)
        self.assertGreater(decoded(space, 1e30)[0], 2**62)

    @parameterized.parameters(
        (box(), np.nan), (box(), np.inf), (spaces.Discrete(3), np.nan), (spaces.Discrete(3), 3)
    )
    def test_nonsense_is_never_clipped_into_an_action(self, space, value):
        with self.assertRaises(rlkit.Error):
            decoded(space, value)
