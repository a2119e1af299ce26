"""The thermometer code for a game whose tensor gives counts one-hot."""

from pathlib import Path

import numpy as np
import pytest
from absl.testing import parameterized
from hypothesis import given, strategies as st

import rlkit
from rlkit.policies.strategies.counts import CountEncoder, one_hot_spans
from tests.games.test_games import needs_openspiel
from tests.support.agents import eagerly, iterate, tiny, weights_of

PIG = "openspiel:pig(winscore=20)"


class CountsTest(parameterized.TestCase):
    @given(st.integers(0, 5), st.integers(16, 40), st.integers(0, 9), st.integers(0, 99))
    def test_long_codes_are_found_among_other_columns(self, flags, width, unused, seed):
        rng = np.random.default_rng(seed)

        def code(seen, unused=0):
            return np.eye(seen + unused)[rng.permutation(400) % seen]

        noise = rng.random((400, flags)) < 0.3
        tensors = np.hstack([noise, code(width, unused), code(3), code(width), noise])
        second = flags + width + unused + 3
        self.assertEqual(one_hot_spans(tensors), ((flags, second - 3), (second, second + width)))
        self.assertEqual(one_hot_spans(2 * tensors), ())

    def test_near_counts_get_near_codes_and_other_columns_stay(self):
        tensors = np.pad(np.eye(50, dtype="f"), [(0, 0), (2, 1)], constant_values=7)
        codes = CountEncoder(((2, 52),))(tensors, None)
        self.assertGreater(np.diff(np.linalg.norm(codes - codes[0], axis=1)).min(), 0)
        self.assertEqual(np.linalg.matrix_rank(codes[:, 2:52]), 50)
        np.testing.assert_equal(codes[:, [0, 1, 52]], 7)

    def test_a_game_without_counts_is_refused(self):
        with self.assertRaisesRegex(rlkit.Error, "no such code"):
            rlkit.MMD("kuhn_poker", encoder="counts")

    @parameterized.parameters((PIG, "counts"), ("openspiel:connect_four", "flat"))
    @needs_openspiel
    def test_alpha_zero_picks_it_where_it_applies(self, game, encoder):
        with tiny("AlphaZero", game) as agent:
            self.assertEqual(agent.config.encoder, encoder)

    @needs_openspiel
    @pytest.mark.slow
    def test_it_resumes_and_exports(self):
        import onnxruntime

        folder = Path(self.create_tempdir().full_path)
        with eagerly(), tiny("AlphaZero", PIG) as agent:
            iterate(agent, 2, out=folder / "run")
            again = rlkit.load_agent(folder / "run")
            iterate(agent), iterate(again)
        np.testing.assert_equal(weights_of(again), weights_of(agent))
        policy = rlkit.load_policy(folder / "run")
        state = rlkit.load_game(PIG).new_initial_state().child(0).child(4)
        players, tensor, legal = policy.read_states([state])
        export = rlkit.export_policy(policy, folder / "p.onnx")
        inputs = {"tensor": tensor, "legal": legal, "player": players}
        session = onnxruntime.InferenceSession(folder / "p.onnx")
        played = session.run(None, {name: inputs[name] for name in export.inputs})[0]
        np.testing.assert_allclose(played, policy.probabilities_of([state]), atol=1e-5)
