"""The built-in network for tables and graphs, through every algorithm and every way out."""

import functools
import pickle

import gymnasium
import numpy as np
import pytest
from absl.testing import parameterized
from gymnasium import spaces
from hypothesis import given, strategies as st

import rlkit
from rlkit.networks.backend import keras, tf
from rlkit.networks.tensor_ops import tensor_ops
from tests.support.agents import (
    actor_of,
    compiled_step,
    eagerly,
    iterate,
    tiny,
    weights_of,
    without_timings,
)
from tests.support.tables import Largest, settings_for

FORMS = "table", "sequence", "stacked", "graph"


def agent_on(algo, form, env=(), **settings):
    make = functools.partial(Largest, form, **dict(env))
    if algo == "BC":
        settings["demonstrations"] = rlkit.collect(first_row, make, 3)
    return tiny(algo, make, **settings_for(form) | settings)


def first_row(observation):
    return int(np.argmax(observation.get("real", 1)))


def scrambled(agent):
    rng = np.random.default_rng(0)
    for variable in actor_of(agent).weights:
        variable.assign(rng.normal(0, 0.3, variable.shape))
    return agent


@functools.cache
def policy_on(form, **settings):
    return scrambled(agent_on("PPO", form, {"has_box": True}, **settings)).policy


def observed(form, rows, seed):
    return Largest(form, rows).reset(seed=seed)[0]


class InvarianceTest(parameterized.TestCase):
    @given(st.integers(2, 9), st.integers(0, 5), st.integers(0, 999))
    def test_a_tables_order_and_padding_change_no_output(self, rows, padding, seed):
        policy, rng, before = (
            policy_on("table"),
            np.random.default_rng(seed),
            observed("table", rows, seed),
        )
        places = rng.permutation(rows + padding)[:rows]
        items, real = rng.normal(0, 1e4, (rows + padding, 2)), np.zeros(rows + padding)
        real[places], is_real = before["real"], before["real"] == 1
        items[places[is_real]] = before["items"][is_real]
        self.assert_alike(policy, before, before | {"items": items, "real": real}, places)

    @given(st.integers(2, 12), st.integers(0, 999))
    def test_the_order_of_nodes_and_edges_changes_no_output(self, rows, seed):
        rng, before = np.random.default_rng(seed), observed("graph", rows, seed)
        nodes, edges, links = before["items"]
        places, order = rng.permutation(len(nodes)), rng.permutation(len(links))
        graph = spaces.GraphInstance(nodes[places.argsort()], edges[order], places[links][order])
        self.assert_alike(policy_on("graph"), before, before | {"items": graph}, places)

    def assert_alike(self, policy, before, after, places):
        first, second = (policy.probabilities(x)["row"] for x in (before, after))
        np.testing.assert_allclose(second[places], first[: len(places)], atol=1e-5)
        np.testing.assert_allclose(
            policy.act(after)["force"], policy.act(before)["force"], atol=1e-5
        )

    def test_an_edge_and_its_direction_count(self):
        nodes, time = np.float32([[0.5, 0], [0, 1], [-1, 0.2]]), np.float32([0])
        graphs = (
            spaces.GraphInstance(nodes, np.ones((1, 1)), np.array([x]))
            for x in ([0, 1], [1, 0], [0, 2])
        )
        chances = [
            policy_on("graph").probabilities({"items": x, "time": time})["row"][0] for x in graphs
        ]
        self.assertGreater(np.diff(np.sort(chances)).min(), 1e-4)


class ArithmeticTest(parameterized.TestCase):
    @parameterized.parameters(*FORMS)
    def test_keras_and_numpy_agree(self, form):
        agent = scrambled(agent_on("PPO", form, {"has_box": True}))
        network, layout = actor_of(agent), agent.policy.actor.spec.observations
        records = layout.pack([observed(form, 5, seed) for seed in range(7)])
        expected, _ = network.snapshot()(records["vector"], records["pixels"], None)
        np.testing.assert_allclose(network({"vector": records["vector"]}), expected, atol=1e-5)

    @parameterized.parameters("sum", "max")
    def test_a_reductions_gradient_is_tensorflows_own_even_at_a_tie(self, name):
        values, ids = (
            tf.constant([[1.0, 2], [1, 3], [4, 0], [9, 9]]),
            tf.constant([0, 0, 2, 3], tf.int64),
        )
        ours = getattr(tensor_ops().segments(ids, 3, True), name)
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(values)
            theirs = tf.nn.relu(getattr(tf.math, f"unsorted_segment_{name}")(values, ids, 4)[:3])
            losses = [tf.reduce_sum(x**2) for x in (ours(values), theirs)]
        np.testing.assert_allclose(*(tape.gradient(loss, values) for loss in losses))

    def test_each_member_of_a_population_has_its_own_weights(self):
        network = actor_of(scrambled(agent := agent_on("ARS", "graph", hidden_sizes=(4,))))
        records = agent.policy.actor.spec.observations.pack([observed("graph", 5, 0)] * 2)
        inputs, snapshot = (records["vector"], records["pixels"], None), network.snapshot()
        offsets = (
            np.random.default_rng(0).normal(0, 0.1, (2, snapshot.weight_count(True))).astype("f")
        )
        members = snapshot.shifted(offsets, True)(*inputs)[0]
        rest = offsets[1]
        for variable in network.trainable_variables:
            own, rest = np.split(rest, [np.prod(variable.shape)])
            variable.assign_add(own.reshape(variable.shape))
        np.testing.assert_allclose(members[1], network.snapshot()(*inputs)[0][1], atol=1e-5)


class TrainingTest(parameterized.TestCase):
    @parameterized.parameters(
        ("PPO", "sequence", {}, {"recurrent": "gru"}),
        ("TRPO", "graph", {"has_box": True}, {}),
        ("ARS", "table", {}, {}),
        ("SAC", "graph", {"has_box": True}, {}),
        ("DQN", "stacked", {}, {"action_mask_from": "method"}),
        ("DDPG", "table", {"picks": False}, {}),
        ("TD3", "sequence", {"picks": False}, {}),
        ("BC", "graph", {}, {}),
    )
    def test_it_resumes_exactly_and_serves_more_rows(self, algo, form, env, settings):
        folder, larger = (
            self.create_tempdir().full_path,
            functools.partial(Largest, form, 50, **env),
        )
        with eagerly():
            iterate(agent := agent_on(algo, form, env, **settings), 1, out=folder)
            loaded = rlkit.load_agent(folder, functools.partial(Largest, form, **env))
            self.assertEqual(without_timings(iterate(loaded)), without_timings(iterate(agent)))
            self.assertLen(rlkit.evaluate(rlkit.load_policy(folder), larger, 2).returns, 2)
            settings.pop("action_mask_from", None)
            more = {"demonstrations": rlkit.collect(first_row, larger, 2)} if algo == "BC" else {}
            tuned = tiny(algo, larger, initial_policy=folder, **settings, **more)
        scores = [
            rlkit.evaluate(x, larger, 3).returns for x in (rlkit.load_policy(folder), tuned.policy)
        ]
        np.testing.assert_allclose(*scores, atol=1e-4)

    @parameterized.parameters(
        ("PPO", "graph", {"rollout_steps": 64}, 6000),
        ("TRPO", "table", {"rollout_steps": 64}, 10_000),
        ("DQN", "sequence", {"warmup_steps": 200, "epsilon": 0.5}, 1500),
        ("SAC", "table", {"warmup_steps": 200, "updates_per_step": 0.5}, 1500),
    )
    def test_it_learns_to_pick_the_largest(self, algo, form, settings, steps):
        make = functools.partial(Largest, form)
        with getattr(rlkit, algo)(make, **settings_for(form), **settings) as agent:
            policy = agent.train(steps, progress=False).policy
            if algo == "PPO":
                self.assertEqual(compiled_step(agent).experimental_get_tracing_count(), 1)
        self.assertGreater(rlkit.evaluate(policy, make, 50).mean, 2.4)  # Uniform play gets 1.

    @pytest.mark.slow
    def test_workers_change_no_bit(self):
        with (
            eagerly(),
            agent_on("PPO", "graph") as alone,
            agent_on("PPO", "graph", workers=2) as shared,
        ):
            iterate(alone, 2), iterate(shared, 2)
            np.testing.assert_equal(weights_of(shared), weights_of(alone))

    def test_a_vector_env_trains(self):
        envs = gymnasium.vector.SyncVectorEnv([functools.partial(Largest, "graph")] * 2)
        with eagerly():
            self.assertGreater(iterate(tiny("PPO", envs, picks="items"))[0]["episodes"], 0)

    def test_a_policy_takes_batches_and_pickles_and_refuses_too_many_rows(self):
        policy = pickle.loads(pickle.dumps(policy_on("sequence")))
        batch = [observed("sequence", rows, 0) for rows in (3, 200)]
        self.assertEqual(list(policy.step(batch)[0]["row"]), [policy.act(x)["row"] for x in batch])
        with self.assertRaisesRegex(rlkit.Error, "5,000 rows, and the limit is 4,096"):
            policy.act(batch[0] | {"items": np.zeros((5000, 2))})


def padded(observation):
    """As an export takes it."""
    items, time = observation["items"], {"time": observation["time"][None]}
    if "real" in observation:
        return {name: x[None] for name, x in observation.items()}
    if not isinstance(items, spaces.GraphInstance):
        return {
            "items": {"rows": np.array([items]), "mask": np.ones((1, len(items)), np.int8)}
        } | time
    links, flags = items.edge_links.astype(np.uint16), np.ones(len(items.edges), np.int8)
    parts = {"nodes": items.nodes, "edges": items.edges, "edge_links": links, "edge_mask": flags}
    parts["mask"] = np.ones(len(items.nodes), np.int8)
    return {"items": {name: x[None] for name, x in parts.items()}} | time


class ExportTest(parameterized.TestCase):
    @parameterized.parameters(
        ("table", "p.onnx", {"action_mask_from": "method"}),
        ("graph", "p.onnx", {}),
        ("graph", "p.tflite", {}),
        ("sequence", "saved", {"recurrent": "gru"}),
    )
    def test_a_file_takes_any_number_of_rows(self, form, name, settings):
        out = f"{self.create_tempdir().full_path}/{name}"
        export = rlkit.export_policy(
            policy_on(form, **settings), out, None if "." in name else "savedmodel"
        )
        self.assertLess(export.error, 1e-5)  # On batches of 2 to 11 rows, where it was made for 5.
        self.assertIn(None, next(iter(export.inputs.values())).shape)

    @parameterized.parameters("table", "sequence", "graph")
    def test_its_keras_model_does_too(self, form):
        policy, path = policy_on(form), f"{self.create_tempdir().full_path}/p.keras"
        policy.to_keras().save(path)
        model = keras.saving.load_model(path, safe_mode=True)
        for seed in range(4):
            action = policy.act(observation := observed(form, 30, seed))
            outputs = model(padded(observation))
            self.assertEqual(int(outputs["row"][0]), action["row"])
            np.testing.assert_allclose(outputs["force"][0], action["force"], atol=1e-5)
