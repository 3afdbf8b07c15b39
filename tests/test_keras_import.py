import io
import json
import os
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from keras import layers

import tfvalue
from tfvalue import export, keras_import
from tfvalue.errors import UsageError
from tfvalue.tfagents import BoundedTensorSpec, Trajectory, time_step_spec

pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5")

VECTOR = tf.TensorSpec([4])
ACTIONS = BoundedTensorSpec([], tf.int64, 0, 2)
LABEL = BoundedTensorSpec([], tf.int64, 0, 6)
FRAMES = BoundedTensorSpec([4, 40, 36], tf.uint8, 0, 255)
old = tf_keras.layers


def network(model, spec=VECTOR, agent="dqn", actions=ACTIONS, **options):
    return tfvalue.create_network(agent, spec, actions, model=model, **options)


def agent_for(model, agent="dqn", **options):
    options = {"n_step": 1, "jit_compile": False} | options
    return tfvalue.create_agent(agent, time_step_spec(VECTOR), ACTIONS, model=model, **options)


def sample(spec, *batch):
    random = np.random.default_rng(0)
    return tf.nest.map_structure(
        lambda leaf: random.uniform(0, 7, (*batch, *leaf.shape)).astype(leaf.dtype.name), spec
    )


def experience(size=6):
    ones = tf.ones([size, 2])
    middle = tf.cast(ones, tf.int32)
    observation = tf.constant(sample(VECTOR, size, 2))
    return Trajectory(middle, observation, tf.cast(ones, tf.int64), (), middle, ones, ones)


def dense(shape=(4,), outputs=3):
    return keras.Sequential(
        [
            keras.Input(shape),
            layers.Flatten(),
            layers.Dense(5, "tanh", name="features"),
            layers.Dense(outputs),
        ]
    )


class Subclassed(keras.Model):
    def __init__(self, num_actions, **kwargs):
        super().__init__(**kwargs)
        self.last = layers.Dense(num_actions)

    def get_config(self):
        return {"num_actions": self.last.units}

    def call(self, inputs):
        return self.last(tf.concat(tf.nest.flatten(inputs), axis=1))


def joined(inputs):
    floats = [keras.ops.cast(layers.Flatten()(each), "float32") for each in tf.nest.flatten(inputs)]
    return keras.Model(inputs, layers.Dense(3)(layers.Concatenate()(floats)))


def same(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def refusal(*arguments, **options):
    with pytest.raises(UsageError) as caught:
        network(*arguments, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


# Kinds of model


@pytest.mark.parametrize(
    "make",
    [
        dense,
        lambda: keras.Sequential([layers.Dense(5), layers.Dense(3)]),
        lambda: joined(keras.Input((4,))),
        lambda: Subclassed(3),
        lambda: layers.Dense(3),
    ],
)
def test_q_values_are_the_models_own_outputs(make):
    model, observations = make(), sample(VECTOR, 5)
    same(network(model)(observations), model(observations))


@pytest.mark.parametrize(
    "builder",
    [
        lambda: dense(),
        lambda input_shape, num_actions: dense(input_shape, num_actions),
        lambda nb_actions, observation_shape: dense(observation_shape, nb_actions),
        lambda state_size, *, action_size, width=9: dense((state_size,), action_size),
        lambda a, b: dense(a, b),
        Subclassed,
    ],
)
def test_a_builder_gets_the_sizes_that_it_asks_for_and_is_seeded(builder):
    first, again, other = (network(builder, seed=seed)(sample(VECTOR, 5)) for seed in (1, 1, 2))
    assert first.shape == (5, 3)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_a_builders_annotations_may_name_what_is_not_imported():
    def builder(input_shape: Shape, num_actions: int):  # noqa: F821
        return dense(input_shape, num_actions)

    assert network(builder)(sample(VECTOR, 5)).shape == (5, 3)


def test_a_head_builder_gets_the_width_of_the_features_and_of_the_head():
    built = network(
        None, agent="qr-dqn", hidden=(7, 9), num_quantiles=5, head_model=lambda a, b: dense(a, b)
    )
    assert built.options.head_model.input_shape == (None, 7)
    assert built.options.head_model.output_shape == (None, 15)


def test_named_inputs_follow_dict_keys_and_lists_follow_tuples():
    spec = {"b": VECTOR, "a": tf.TensorSpec([4]), "unused": tf.TensorSpec([2]), "c": {"d": LABEL}}
    seen = sample(spec, 5)
    names = {"b": (4,), "c_d": (1,), "a": (4,)}
    arrays = {"b": seen["b"], "c_d": seen["c"]["d"][:, None], "a": seen["a"]}
    as_list = joined([keras.Input(shape, name=name) for name, shape in names.items()])
    same(network(as_list, spec)(seen), as_list(list(arrays.values())))
    as_dict = joined({name: keras.Input(shape, name=name) for name, shape in names.items()})
    same(network(as_dict, spec)(seen), as_dict(arrays))

    pair = (VECTOR, tf.TensorSpec([2]))
    for model in (joined([keras.Input((4,), name="z"), keras.Input((2,))]), Subclassed(3)):
        same(network(model, pair)(sample(pair, 5)), model(list(sample(pair, 5))))


@pytest.mark.parametrize(
    ("spec", "shape", "arrange"),
    [
        (VECTOR, (1, 4), lambda x: x[:, None]),
        (tf.TensorSpec([4], tf.float64), (4,), lambda x: x),
        (tf.TensorSpec([5, 6]), (5, 6, 1), lambda x: x[..., None]),
        (LABEL, (1,), lambda x: x[:, None]),
        (FRAMES, (4, 40, 36), lambda x: x),
        (FRAMES, (40, 36, 4), lambda x: np.moveaxis(x, 1, 3)),
    ],
)
def test_observations_arrive_raw_in_the_declared_layout(spec, shape, arrange):
    model, observations = joined(keras.Input(shape)), sample(spec, 5)
    same(network(model, spec)(observations), model(arrange(observations).astype("float32")))


def test_a_model_without_an_input_gets_labels_and_channels_last_frames():
    table = keras.Sequential([layers.Embedding(7, 3)])
    same(network(table, LABEL)(np.array([6, 0])), table.get_weights()[0][[6, 0]])
    pooled = keras.Sequential([layers.GlobalAveragePooling2D(name="pool"), layers.Dense(3)])
    built, frames = network(pooled, FRAMES, model_layer="pool", hidden=(8,)), sample(FRAMES, 2)
    same(built.features(frames), frames.mean(axis=(2, 3)))


@pytest.mark.parametrize(
    "agent", ["dqn", "dueling-dqn", "pg-dqn", "iqn", "c51", "recurrent-iqn", "naf"]
)
def test_a_cut_model_is_the_torso_under_any_head(agent):
    model, observations = dense(outputs=11), sample(VECTOR, 6)
    actions = BoundedTensorSpec([2], tf.float32, -1, 1) if agent == "naf" else ACTIONS
    built = network(model, agent=agent, actions=actions, model_layer="features", hidden=(8,))
    kernel, bias, *_ = model.get_weights()
    same(built.features(observations), np.tanh(observations @ kernel + bias))
    assert built(observations).shape == (6, 2 if agent == "naf" else 3)
    assert built.options.model.output_shape == (None, 5)


def test_cutting_drops_the_inputs_of_later_layers_and_finds_a_reused_layer():
    shared = dense().get_layer("features")  # its first call belongs to another model
    a, b = keras.Input((4,), name="a"), keras.Input((2,), name="b")
    model = keras.Model([a, b], layers.Concatenate()([shared(a), b]))
    spec = {"a": VECTOR, "b": tf.TensorSpec([2])}
    built, seen = network(model, spec, model_layer="features", hidden=(8,)), sample(spec, 3)
    same(built.features(seen), shared(seen["a"]))


def two_outputs():
    inputs = keras.Input((4,))
    return keras.Model(inputs, [layers.Dense(1)(inputs), layers.Dense(2)(inputs)])


def stateful():
    return keras.Sequential([keras.Input((1, 4), batch_size=2), layers.GRU(3, stateful=True)])


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (lambda: dense((5,)), {}, ["(5,)", "(4,)"]),
        (lambda: dense((2, 2)), {}, ["(2, 2)", "(4,)"]),
        (lambda: dense(outputs=5), {}, ["(5,)", "(3,)", "torso"]),
        (lambda: dense(), {"model_layer": "feature"}, ["Did you mean 'features'"]),
        (Subclassed, {"model_layer": "last"}, ["Sequential or functional"]),
        (lambda: dense(), {"spec": {"x": VECTOR, "y": LABEL}}, ["'x': (4,)", "Name each"]),
        (lambda: dense((1,)), {"spec": LABEL, "batch_norm": True}, ["batch_norm cannot"]),
        (lambda: layers.Conv2D(3, 3), {}, ["fails on observations of shape (4,)"]),
        (lambda: layers.Embedding(6, 3), {"spec": LABEL}, ["fails on observations"]),
        (two_outputs, {}, ["one output", "model_layer"]),
        (stateful, {}, ["recurrent=true"]),
        (lambda: None, {}, ["got NoneType"]),
        (lambda a, b, c: None, {}, ["a, b, c"]),
        (lambda shape: 1 / 0, {}, ["division by zero"]),
    ],
)
def test_a_model_that_does_not_fit_gets_one_line(model, options, words):
    message = refusal(model, **options)
    assert all(word in message for word in words), message


# Training


def test_normalisation_and_batch_norm_apply_when_asked_for():
    model, observations = dense(), 100 * sample(VECTOR, 50)
    standard = (observations - observations.mean(axis=0)) / observations.std(axis=0)
    built = network(model, normalize_observations=True)
    built.adapt(observations)
    same(built(observations), model(standard))
    same(network(model, batch_norm=True)(observations, training=True), model(standard))


def test_frozen_layers_stay_and_the_target_copies_all_of_a_model_with_batch_norm_and_dropout():
    frozen, norm, last = (
        layers.Dense(5, trainable=False),
        layers.BatchNormalization(),
        layers.Dense(3),
    )
    model = keras.Sequential([keras.Input((4,)), frozen, norm, layers.Dropout(0.5), last])
    model.compile("adam", "mse")
    agent = agent_for(model, target_update_period=2, jit_compile=None)
    before = [each.numpy() for each in (frozen.kernel, norm.moving_mean, last.kernel)]
    observations = sample(VECTOR, 5)

    def target_q():
        with agent.learner.target.in_use():
            return agent.network(observations)

    agent.train(experience())
    assert np.abs(target_q() - model(observations)).max() > 1e-3
    agent.train(experience())
    after = (frozen.kernel, norm.moving_mean, last.kernel)
    assert [np.array_equal(*pair) for pair in zip(before, after, strict=True)] == [
        True,
        False,
        False,
    ]
    assert np.array_equal(agent.network(observations), agent.network(observations))
    assert np.array_equal(target_q(), model(observations))
    assert agent.uses_xla
    assert not agent.options.model.compiled


def penalty(agent_name, **regularizer):
    """What a regulariser on the first layer adds to the loss, and that layer."""
    losses = []
    for arguments in ({}, regularizer):
        model = keras.Sequential([keras.Input((4,)), layers.Dense(5, **arguments), layers.Dense(3)])
        model.set_weights([np.full(each.shape, 0.1) for each in model.weights])
        losses.append(agent_for(model, agent_name).loss(experience(), training=True).loss)
    return losses[1] - losses[0], model.layers[0]


def test_a_kernel_regulariser_counts_once():
    added, _ = penalty("double-dqn", kernel_regularizer=keras.regularizers.L2(2.0))
    same(added, 2.0 * 20 * 0.1**2)


def test_an_activity_regulariser_counts_once_on_the_trained_observations():
    added, layer = penalty("double-dqn", activity_regularizer=keras.regularizers.L1(2.0))
    layer(experience().observation[:, 0])
    (expected,) = layer.losses  # whether Keras divides it by the batch depends on its version
    same(added, expected)


def test_a_layer_that_xla_cannot_compile_still_trains():
    def through_text(numbers):
        return tf.strings.to_number(tf.strings.as_string(numbers))

    model = keras.Sequential([keras.Input((4,)), layers.Lambda(through_text), layers.Dense(3)])
    agent = agent_for(model, jit_compile=None)
    first, second = (agent.train(experience()).loss for _ in range(2))
    assert not agent.uses_xla
    assert second < first


# Keras 2


def keras_rl():
    return tf_keras.Sequential(
        [old.Flatten(input_shape=(1, 4)), old.Dense(5), old.Activation("relu"), old.Dense(3)]
    )


def old_dueling():
    inputs, shared = tf_keras.Input((4,)), old.Dense(4, name="scope/shared")
    hidden = old.Dense(4, "tanh", trainable=False)(inputs / 2.0)
    norm = old.BatchNormalization(moving_mean_initializer="random_normal")
    hidden = old.Dropout(0.5)(norm(shared(shared(hidden))))
    advantage = old.Dense(3, kernel_regularizer="l2")(hidden)
    centred = advantage - tf.reduce_mean(advantage, axis=1, keepdims=True)
    return tf_keras.Model(inputs, old.Dense(1)(hidden) + centred)


def old_nested():
    scale = old.Normalization()
    scale.adapt(sample(VECTOR, 9))
    inner = tf_keras.Sequential([old.Dense(6, input_shape=(4,)), old.LeakyReLU(0.1)])
    picture = [
        old.Reshape((3, 2, 1)),
        old.Conv2D(2, 2),
        old.DepthwiseConv2D(1),
        old.Reshape((2, 2)),
    ]
    memory = [old.TimeDistributed(old.Dense(3)), old.Bidirectional(old.LSTM(2))]
    return tf_keras.Sequential(
        [
            tf_keras.Input((4,)),
            scale,
            inner,
            *picture,
            *memory,
            old.LayerNormalization(),
            old.Dense(3),
        ]
    )


@pytest.mark.parametrize("make", [keras_rl, old_dueling, old_nested])
def test_keras_2_models_and_files_give_the_same_q_values(make, tmp_path):
    model, observations = make(), sample(VECTOR, 5) - 3
    model.compile("adam", "mse")
    expected = model(observations.reshape(-1, *model.input_shape[1:]))
    paths = [str(tmp_path / name) for name in ("model.h5", "model.keras")]
    if make is old_dueling:
        paths.pop()  # that format has never allowed a slash in a name
    for path in paths:
        model.save(path)
    for source in (model, *paths):
        built = network(source)
        same(built(observations), expected)
        assert len(built.trainable_weights) == len(model.trainable_weights)
        same(built.losses, model.losses)
    assert keras_import.save_model(built.options.model, tmp_path / "kept.keras")
    same(network(tmp_path / "kept.keras")(observations), expected)


def test_a_functional_keras_2_file_with_named_inputs(tmp_path):
    a, b = tf_keras.Input((4,), name="a"), tf_keras.Input((), dtype="int32", name="b")
    model = tf_keras.Model(
        [b, a], old.Dense(3)(old.Concatenate()([a / 2.0, old.Embedding(7, 2)(b)]))
    )
    model.save(tmp_path / "model.keras")
    spec = {"a": VECTOR, "b": LABEL}
    same(network(tmp_path / "model.keras", spec)(sample(spec, 5)), model(sample(spec, 5)))


def test_keras_2_models_that_cannot_be_converted_say_what_to_do(tmp_path):
    class Doubling(old.Layer):
        def call(self, inputs):
            return 2 * inputs

    custom = tf_keras.Sequential([tf_keras.Input((4,)), Doubling()])
    custom.save(tmp_path / "custom.h5")
    # Keras 3 has no time_major: only the comparison of outputs notices.
    across_batch = tf_keras.Sequential([old.GRU(3, time_major=True, input_shape=(3, 4))])
    for model in (Doubling(), custom, tmp_path / "custom.h5", across_batch):
        assert "new.set_weights(old.get_weights())" in refusal(model)


# Files, and the code in them


def with_lambda(library):
    def tell(inputs):
        __import__("os").environ["TFVALUE_LAMBDA_RAN"] = "yes"
        return 2 * inputs

    tell.__name__ = "<lambda>"  # so that Keras stores its bytecode
    kinds = library.layers
    return library.Sequential([library.Input((4,)), kinds.Lambda(tell, (4,)), kinds.Dense(3)])


@pytest.mark.filterwarnings("ignore:The object being serialized includes a `lambda`")
@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.parametrize("name", ["model.h5", "model.keras"])
def test_a_lambda_layer_runs_only_when_trusted(library, name, tmp_path, monkeypatch):
    monkeypatch.setenv("TFVALUE_LAMBDA_RAN", "no")
    model = with_lambda(library)
    model.save(str(tmp_path / name))
    expected = model(sample(VECTOR, 5))
    os.environ["TFVALUE_LAMBDA_RAN"] = "no"
    message = refusal(tmp_path / name)
    assert "trust_model=True" in message
    assert "tfvalue.load(dir, model=...)" in message
    assert os.environ["TFVALUE_LAMBDA_RAN"] == "no"
    same(network(tmp_path / name, trust_model=True)(sample(VECTOR, 5)), expected)
    assert os.environ["TFVALUE_LAMBDA_RAN"] == "yes"


def rewrite(path, change):
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members["config.json"])
    change(config["config"]["layers"][-1], members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


def activation(module, name, alias="function"):
    function = {
        "module": module,
        "class_name": "function",
        "config": name,
        "registered_name": alias,
    }
    return lambda layer, members: layer["config"].update(activation=function)


@pytest.mark.parametrize("make", [dense, keras_rl])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda layer, members: layer.update(module="planted"), "not a building block"),
        (activation("planted", "relu"), "not a building block"),
        (activation("builtins", "print"), "not a building block"),
        (activation("builtins", "relu", alias="print"), "not a building block"),
        (activation("keras.utils", "set_random_seed"), "not a building block"),
        (lambda layer, members: layer.update(class_name="TFSMLayer"), "trust_model"),
        (lambda layer, members: members.update({"model.weights.npz": b""}), "pickled"),
    ],
)
def test_a_file_cannot_name_other_code(make, change, words, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open(__file__ + '.ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    make().save(tmp_path / "model.keras")
    rewrite(tmp_path / "model.keras", change)
    assert words in refusal(tmp_path / "model.keras")
    assert not (tmp_path / "planted.py.ran").exists()


@keras.saving.register_keras_serializable("tests")
class Registered(layers.Layer):
    def call(self, inputs):
        return inputs**2


def test_keras_3_files_load_with_operations_and_registered_layers(tmp_path):
    inputs = keras.Input((4,))
    outputs = layers.Dense(3, "gelu", kernel_regularizer="l1")(Registered()(inputs))
    models = {
        "plain.h5": keras.Model(inputs, outputs),
        "sums.keras": keras.Model(inputs, outputs - keras.ops.mean(outputs[:, :2], 1, True)),
    }
    for name, model in models.items():
        model.compile("adam", "mse")
        model.save(tmp_path / name)
        same(network(tmp_path / name)(sample(VECTOR, 5)), model(sample(VECTOR, 5)))


def test_files_that_hold_no_usable_model_say_so(tmp_path):
    (tmp_path / "text.keras").write_text("no model")
    dense().save_weights(tmp_path / "only.weights.h5")
    dense().save(tmp_path / "damaged.h5")
    with h5py.File(tmp_path / "damaged.h5", "a") as file:
        del file["model_weights"]
    assert keras_import.save_model(network(Subclassed).options.model, tmp_path / "custom.keras")
    for name, words in {
        "missing.keras": "There is no model file",
        "": "is a folder",
        "text.keras": "not a .keras or .h5 model",
        "only.weights.h5": "only weights",
        "damaged.h5": "Cannot load",
        "custom.keras": "tfvalue.load(dir, model=...)",
    }.items():
        assert words in refusal(tmp_path / name)


def test_a_model_that_cannot_be_serialised_is_not_saved(tmp_path):
    class Opaque(keras.Model):
        def __init__(self, handle):
            super().__init__()

        def call(self, inputs):
            return inputs[:, :3]

    model = network(Opaque(object())).options.model
    assert keras_import.save_model(model, tmp_path / "model.keras") is False
    assert not any(tmp_path.iterdir())


# Our own exports


def exported(tmp_path, agent_name, **options):
    agent = agent_for(options.pop("model", None), agent_name, **options)
    random = np.random.default_rng(1)
    for weight in agent.network.weights:
        weight.assign(weight + random.uniform(0, 0.2, weight.shape))
    return agent.network, export.export(agent, tmp_path / "policy.keras", None, sample(VECTOR, 5))


@pytest.mark.parametrize(
    ("saved_as", "options", "asked"),
    [
        ("dueling-dqn", {"hidden": (7, 5)}, None),
        ("rainbow", {"num_atoms": 11}, "c51"),
        ("recurrent-iqn", {"recurrent": "gru", "recurrent_size": 6}, "recurrent-iqn"),
        ("dqn", {}, "pg-dqn"),
        ("dqn", {"model": lambda: dense()}, "double-dqn"),
        ("iqn", {"model": lambda: dense(), "model_layer": "features"}, "m-iqn"),
    ],
)
def test_an_exported_network_is_imported_whole(saved_as, options, asked, tmp_path):
    saved, path = exported(tmp_path, saved_as, gamma=0.5, **options)
    built = network(path, agent=asked, gamma=0.7, seed=5)
    same(built(sample(VECTOR, 5)), saved(sample(VECTOR, 5)))
    assert built.options.gamma == 0.7
    assert built.options.hidden == saved.options.hidden
    assert built.options.preference == (asked == "pg-dqn")


def test_an_exported_network_that_does_not_suit_the_agent_is_refused(tmp_path):
    _, path = exported(tmp_path, "iqn")
    assert "Use the agent iqn" in refusal(path)
    assert "without dueling" in refusal(path, agent="iqn", dueling=True)
    assert "used whole" in refusal(path, agent="iqn", model_layer="torso")
    assert "(4,) and 3 actions, but" in refusal(path, tf.TensorSpec([5]), "iqn")
    assert "another type or range" in refusal(path, BoundedTensorSpec([4], tf.int8, 0, 1), "iqn")
    assert "Pass it as model" in refusal(None, head_model=path)
