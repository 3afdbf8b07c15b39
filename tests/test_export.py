import pkgutil
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from trainers import long_case

import tfvalue
from tfvalue.errors import ExportError, UsageError
from tfvalue.export import FORMATS, export
from tfvalue.export.checks import check
from tfvalue.export.interface import Interface
from tfvalue.tfagents import BoundedTensorSpec, time_step_spec

VECTOR = tf.TensorSpec([4])
ACTIONS = BoundedTensorSpec([], tf.int64, -1, 1)
RANDOM = np.random.default_rng(0)
VECTORS = RANDOM.normal(size=(300, 4)).astype(np.float32)


def make_agent(name="dqn", spec=VECTOR, actions=ACTIONS, **options):
    """An agent whose every weight and statistic has left its initial value."""
    agent = tfvalue.create_agent(
        name, time_step_spec(spec), actions, **{"hidden": (9, 7)} | options
    )
    random = np.random.default_rng(1)
    for weight in agent.network.weights:
        noise = random.normal(0, 0.3, weight.shape)
        weight.assign(weight + (noise if weight.trainable else np.abs(noise)))
    return agent


def target_for(folder, format):
    return folder / f"{format}{FORMATS[format].suffix}"


def run(agent, format, path):
    return pkgutil.resolve_name(FORMATS[format].writer)(agent.network).open(path)["serving_default"]


@pytest.fixture(scope="module")
def agent():
    return make_agent()


@pytest.mark.parametrize("names", [["recurrent-iqn"], long_case(["rainbow", "naf"])], ids=str)
def test_trained_agents_act_the_same_in_a_fresh_process(names, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks import export_matrix

    small = {"steps": 1_200, "hidden": (16, 8), "train_every": 32, "progress": False}
    small |= {"jit_compile": False}  # quicker to compile, and no export holds XLA
    runs = {
        "rainbow": {"env": "CartPole-v1"},
        "recurrent-iqn": {"env": "CartPole-v1", "burn_in": 1, "sequence_length": 2, "n_step": 1},
        "naf": {"env": "Pendulum-v1"},
    }
    trainers = {name: tfvalue.Trainer(agent=name, **runs[name], **small).train() for name in names}
    results = export_matrix.measure(trainers, tmp_path)
    assert len(results) == len(trainers) * len(FORMATS)
    for (name, format), result in results.items():
        assert result == {
            "format": format,
            "equal": 1_000,
            "of": 1_000,
            "alone": format != "keras",
        }, name


@pytest.mark.parametrize("format", FORMATS)
def test_nested_observations_masks_and_offsets_are_inside(format, tmp_path):
    spec = {
        "Joint-angle": tf.TensorSpec([2], tf.float64),
        "action": BoundedTensorSpec([], tf.int64, -1, 1),
        "action_mask": BoundedTensorSpec([3], tf.int8, 0, 1),
        "world": {
            "cells": BoundedTensorSpec([2], tf.int64, 0, 4, name="categorical"),
            "views": (
                BoundedTensorSpec([2, 5, 5], tf.uint8, 0, 255),
                BoundedTensorSpec([2], tf.int64, 0, 1, name="categorical"),
            ),
        },
    }
    inputs = {
        "Joint_angle": RANDOM.normal(size=(60, 2)),
        "observation_action": RANDOM.integers(-1, 2, 60),
        "action_mask": np.eye(3, dtype=np.int8)[np.arange(60) % 3],
        "world_cells": RANDOM.integers(0, 5, (60, 2)),
        "world_views_0": RANDOM.integers(0, 256, (60, 2, 5, 5), np.uint8),
        "world_views_1": RANDOM.integers(0, 2, (60, 2)),
    }
    agent = make_agent("qr-dqn", spec, risk="wang:-0.5", num_quantiles=5)
    observations = tf.nest.pack_sequence_as(spec, list(inputs.values()))
    path = export(agent, target_for(tmp_path, format), format, observations)
    assert np.array_equal(run(agent, format, path)(**inputs)["action"], np.arange(60) % 3 - 1)


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_converters_take_many_labels_and_actions(format, tmp_path):
    spec = BoundedTensorSpec([], tf.int64, -2, 97)
    agent, labels = make_agent("iqn", spec, actions=spec), np.arange(-3, 99)
    path = export(agent, target_for(tmp_path, format), format, labels[1:-1])
    q_values = run(agent, format, path)(observation=labels)["q_values"]
    assert np.allclose(q_values, agent.network(labels), atol=1e-6)


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_converters_take_frames_a_gru_rescaled_values_and_several_actions(format, tmp_path):
    spec = BoundedTensorSpec([2, 48, 44], tf.uint8, 0, 255)
    actions = BoundedTensorSpec([2], tf.int64, [1, -1], [2, 1])
    options = {"torso_width": 1, "recurrent": "gru", "recurrent_size": 5, "value_rescaling": True}
    agent = make_agent("btr", spec, actions, num_action_taus=3, **options)
    frames = RANDOM.integers(0, 256, (6, 2, 48, 44), np.uint8)
    path = export(agent, target_for(tmp_path, format), format, frames)
    state = np.ones((6, 5), np.float32), np.eye(6, dtype=np.float32)
    outputs = run(agent, format, path)(observation=frames, state_0=state[0], state_1=state[1])
    assert np.array_equal(outputs["action"], agent.network.decide(frames, state)["action"])


@pytest.mark.parametrize("format", FORMATS)
def test_a_users_model_is_exported_as_it_acts(format, tmp_path):
    class Doubled(keras.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            parts = [
                layers.Lambda(lambda x: 2 * x),
                layers.BatchNormalization(),
                layers.Dropout(0.5),
            ]
            self.inner = keras.Sequential([keras.Input((4,)), *parts, layers.Dense(3)])

        def call(self, inputs):
            return self.inner(inputs)

    model = Doubled()
    agent = make_agent(model=model, jit_compile=False)
    path = export(agent, target_for(tmp_path, format), format, VECTORS)
    actions = run(agent, format, path)(observation=VECTORS)["action"]
    assert np.array_equal(actions, np.argmax(model(VECTORS), axis=1) - 1)


def test_a_key_with_a_space_is_renamed_or_refused(tmp_path):
    agent, seen = make_agent(spec={"a b": VECTOR, "a_b": VECTOR}), {"a b": VECTORS, "a_b": -VECTORS}
    policy = run(agent, "savedmodel", export(agent, tmp_path / "policy", None, seen))
    actions = policy(a_b=VECTORS, a_b_=-VECTORS)["action"]
    assert np.array_equal(actions, agent.network.decide(seen)["action"])
    with pytest.raises(ExportError, match="cannot take 'a b'"):
        export(agent, tmp_path / "other", "tf-agents", seen)


def test_a_saved_model_keeps_a_lookup_table(tmp_path):
    lookup, table = layers.IntegerLookup(vocabulary=[5, 1]), layers.Embedding(3, 3)
    model = keras.Sequential([keras.Input((), dtype="int64"), lookup, table])
    agent = make_agent(spec=BoundedTensorSpec([], tf.int64, 0, 6), model=model, jit_compile=False)
    path = export(agent, tmp_path / "policy", None, np.arange(7))
    q_values = run(agent, "savedmodel", path)(observation=np.array([1, 5, 2]))["q_values"]
    assert np.array_equal(q_values, table.get_weights()[0][[2, 1, 0]])


def test_the_signatures_of_a_recurrent_distributional_agent(tmp_path):
    agent = make_agent("recurrent-iqn", recurrent_size=5, preference=True, noisy=True)
    path = export(agent, tmp_path / "policy", None, VECTORS, "Positions are in metres.")
    loaded = tf.saved_model.load(path)
    state = loaded.signatures["initial_state"](batch_size=tf.constant(7))
    assert {name: part.shape for name, part in state.items()} == {
        "state_0": (7, 5),
        "state_1": (7, 5),
        "state_2": (7, 3),
    }
    taus = tf.constant([0.25, 0.9])
    quantiles = loaded.signatures["quantiles"](observation=VECTORS[:7], taus=taus, **state)
    live = agent.network.quantiles(VECTORS[:7], taus, agent.network.initial_state(7))
    np.testing.assert_allclose(quantiles["quantiles"], live, atol=1e-5)

    preference = {id(weight) for weight in agent.network.preference.weights}
    used = [
        w
        for w in agent.network.weights
        if id(w) not in preference and not re.search("noise|count", w.name)
    ]
    stored = [
        shape
        for name, shape in tf.train.list_variables(str(path / "variables/variables"))
        if "VALUE" in name
    ]
    assert sorted(map(tuple, stored)) == sorted(tuple(weight.shape) for weight in used)

    note = (path / "assets.extra/tfvalue.txt").read_text()
    for line in (
        "input  observation: float32 [batch, 4]",
        "output action: int64 [batch]",
        "output next_state_1: float32 [batch, 5]",
        "output quantiles: float32 [batch, taus, 3]",
        "input  batch_size: int32 []",
        "Positions are in metres.",
    ):
        assert line in note


def test_the_graph_mode_loader_and_saved_model_cli_run_it(agent, tmp_path):
    path = export(agent, tmp_path / "policy", None, VECTORS)
    expected = agent.network.decide(VECTORS)["action"]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], str(path))
        signature = graph.signature_def["serving_default"]
        feed = {signature.inputs["observation"].name: VECTORS}
        assert np.array_equal(session.run(signature.outputs["action"].name, feed), expected)

    np.save(tmp_path / "seen.npy", VECTORS)
    command = [sys.executable, "-m", "tensorflow.python.tools.saved_model_cli", "run"]
    command += ["--dir", "policy", "--tag_set", "serve", "--signature_def", "serving_default"]
    command += ["--inputs", "observation=seen.npy", "--outdir", "out"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert np.array_equal(np.load(tmp_path / "out/action.npy"), expected)


def test_a_keras_export_reloads_as_a_trainable_model(agent, tmp_path):
    model = keras.saving.load_model(export(agent, tmp_path / "policy.keras", None, VECTORS))
    model.compile(keras.optimizers.Adam(0.01), "mse", jit_compile=False)
    losses = model.fit(VECTORS, VECTORS[:, :3], epochs=4, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_files_carry_their_description_and_are_written_in_silence(agent, tmp_path, capfd, caplog):
    for name in ("policy.onnx", "policy.tflite", "policy.keras"):
        export(agent, tmp_path / name, None, VECTORS, "Grey frames.")
    export(agent, tmp_path / "policy", "tf-agents", VECTORS)
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")
    assert "Grey frames." in onnx.load(tmp_path / "policy.onnx").doc_string
    assert b"Grey frames." in (tmp_path / "policy.tflite").read_bytes()
    assert b"Grey frames." in zipfile.ZipFile(tmp_path / "policy.keras").read("tfvalue.txt")


# The check


def altered(interface, **changes):
    """The live signatures, with some outputs changed."""

    def wrap(signature):
        def call(**inputs):
            outputs = signature(**inputs)
            return {
                name: changes.get(name, np.asarray)(np.asarray(outputs[name])) for name in outputs
            }

        return call

    return {name: wrap(signature) for name, signature in interface.signatures().items()}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (
            "action",
            lambda action: np.where(np.arange(len(action)) == 9, (action + 2) % 3 - 1, action),
        ),
        ("action", lambda action: action + 3),
        ("q_values", lambda values: values * 1.01),
        ("q_values", lambda values: values[:1]),
        ("q_values", lambda values: values * np.nan),
        ("quantiles", lambda values: values[:, ::-1]),
        ("next_state_1", np.zeros_like),
        ("state_0", np.ones_like),
    ],
)
def test_the_check_notices_each_wrong_output(name, change):
    interface = Interface(make_agent("recurrent-iqn", recurrent_size=5).network)
    with pytest.raises(ExportError, match=f"disagrees with the agent.*its {name}"):
        check(altered(interface, **{name: change}), interface, VECTORS[:20])


def test_the_check_allows_another_action_only_in_a_legal_tie():
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3)])
    spec = {"observation": VECTOR, "action_mask": tf.TensorSpec([3])}
    interface = Interface(make_agent(spec=spec, model=model, jit_compile=False).network)
    second = altered(interface, action=np.zeros_like)

    def passes(values, mask):
        model.set_weights([np.zeros((4, 3)), np.array(values)])
        try:
            check(second, interface, {"observation": VECTORS[:1], "action_mask": np.array([mask])})
        except ExportError:
            return False
        return True

    assert passes([1.000001, 1, 0], [1, 1, 1])
    assert not passes([1.001, 1, 0], [1, 1, 1])
    assert not passes([1, 1, 0], [1, 0, 1])


# The target


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("format", FORMATS)
def test_an_earlier_export_is_replaced_only_by_one_that_passes(format, agent, tmp_path):
    target = export(agent, target_for(tmp_path / "lr[1]", format), format, VECTORS)
    before = contents(tmp_path)
    with pytest.raises(ExportError, match="not finite"):
        export(agent, target, format, VECTORS * np.nan)
    assert contents(tmp_path) == before

    other = make_agent(seed=1, hidden=(3,))
    export(other, target, format, VECTORS)
    actions = run(other, format, target)(observation=VECTORS)["action"]
    assert np.array_equal(actions, other.network.decide(VECTORS)["action"])
    assert not np.array_equal(actions, agent.network.decide(VECTORS)["action"])
    assert list(target.parent.iterdir()) == [target]


def test_nothing_else_is_ever_replaced(agent, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text("{}")
    (tmp_path / "notes").write_text("tfvalue savedmodel export")
    (tmp_path / "theirs.onnx").write_text("a model")
    keras.Sequential([keras.Input((4,)), layers.Dense(3)]).save(tmp_path / "theirs.keras")
    tf.saved_model.save(tf.Module(), tmp_path / "theirs")
    (export(agent, tmp_path / "annotated", None, VECTORS) / "assets/labels.txt").write_text("left")
    export(agent, tmp_path / "other-kind", "tf-agents", VECTORS)
    before = contents(tmp_path)
    for target in list(tmp_path.iterdir()):
        with pytest.raises(ExportError, match="Choose another name"):
            export(agent, target, None, VECTORS)
    with pytest.raises(ExportError, match="Cannot write"):
        export(agent, tmp_path / "notes/policy", None, VECTORS)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "format", "observations", "words"),
    [
        ("policy", "onx", VECTORS, "Did you mean 'onnx'"),
        ("policy", "keras", VECTORS, "end in .keras"),
        ("policy.h5", None, VECTORS, ".keras instead"),
        ("policy.onnx", "litert", VECTORS, "another format"),
        ("policy", None, VECTORS[:, :3], r"\(4,\); got \(300, 3\)"),
        ("policy", None, VECTORS[:0], "batch of observations"),
    ],
)
def test_bad_requests_write_nothing(name, format, observations, words, agent, tmp_path):
    with pytest.raises(UsageError, match=words):
        export(agent, tmp_path / name, format, observations)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "module", "package"),
    [
        ("a.onnx", "tf2onnx", "tf2onnx"),
        ("a.tflite", "ai_edge_litert.interpreter", "ai-edge-litert"),
    ],
)
def test_a_missing_extra_gets_the_install_line(name, module, package, agent, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ExportError, match=f"pip install {package}"):
        export(agent, tmp_path / name, None, VECTORS)


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_an_operation_that_a_format_lacks_is_refused_by_name(format, tmp_path):
    model = keras.Sequential(
        [keras.Input((4,)), layers.Lambda(tf.math.bessel_i0e), layers.Dense(3)]
    )
    agent = make_agent(model=model, jit_compile=False)
    with pytest.raises(ExportError, match=r"BesselI0e.*SavedModel instead"):
        export(agent, target_for(tmp_path, format), format, VECTORS)
    assert not any(tmp_path.iterdir())
