import keras
import numpy as np
import pytest
import tensorflow as tf
from builders import VECTOR, experience_for, make_agent, make_network, sample, scramble
from numpy.testing import assert_allclose, assert_array_equal

from tfvalue.learner.windows import Window

KERAS_CELLS = {"lstm": keras.layers.LSTMCell, "gru": keras.layers.GRUCell}
IS_FIRST = np.array([[0, 0, 1, 0, 0], [0, 0, 0, 0, 0], [1, 0, 0, 1, 1], [0, 1, 0, 0, 0]], bool)


def naive_unroll(cell, core, features, actions, state):
    """Keras' own `call` on the core's weights, a step at a time."""
    outputs = []
    for time, starts in enumerate(IS_FIRST.T):
        *memory, previous = (tf.where(starts[:, None], 0.0, part) for part in state)
        inputs = tf.concat([features[:, time], previous], axis=1)
        output, memory = KERAS_CELLS[cell].call(core.cell, inputs, memory)
        outputs.append(tf.concat([features[:, time], output], axis=1))
        state = (*memory, actions[:, time])
    return tf.stack(outputs, axis=1), state


@pytest.mark.parametrize("cell", KERAS_CELLS)
@pytest.mark.parametrize(
    "wrap",
    [lambda function: function, tf.function, tf.function(jit_compile=True)],
    ids=["eager", "graph", "xla"],
)
def test_unrolled_values_and_gradients_are_those_of_keras_cells(cell, wrap):
    network = scramble(make_network(recurrent=cell), seed=1)
    core, specs = network.core, (tf.TensorSpec([7]), tf.TensorSpec([3]))
    (features, actions), state = sample(specs, 4, 5), sample(network.state_spec, 4, seed=1)
    sources = [features, *(weight.value for weight in core.trainable_weights)]

    def values_and_gradients(unroll):
        with tf.GradientTape() as tape:
            tape.watch(features)
            values = tf.nest.flatten(unroll())
            loss = sum(tf.reduce_sum(tf.sin(value)) for value in values)
        return values + tape.gradient(loss, sources)

    ours = wrap(values_and_gradients)(lambda: core.unroll(features, actions, IS_FIRST, state))
    naive = values_and_gradients(lambda: naive_unroll(cell, core, features, actions, state))
    for found, wanted in zip(ours, naive, strict=True):
        assert_allclose(found, wanted, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("cell", KERAS_CELLS)
def test_stepwise_and_unrolled_features_agree_across_a_reset(cell):
    network = scramble(make_network(recurrent=cell), seed=1)
    observations, stored = sample(VECTOR, 4, 5), sample(network.state_spec, 4, seed=1)
    features = tf.reshape(network.features(tf.reshape(observations, [20, -1])), [4, 5, -1])
    actions = np.random.default_rng(0).integers(network.actions.size, size=[4, 5])
    unrolled, _ = network.core.unroll(
        features, network.actions.as_vector(actions), IS_FIRST, stored
    )
    for row in range(4):
        state = tuple(part[row : row + 1] for part in stored)
        for time in range(5):
            state = network.initial_state(1) if IS_FIRST[row, time] else state
            stepped, state = network.step(observations[row, time][None], state)
            state = network.remember(state, actions[row, time][None])
            assert_allclose(stepped[0], unrolled[row, time], atol=1e-5)


def test_the_last_sample_s_gradient_reaches_every_trained_row_and_no_burn_in():
    agent = make_agent(recurrent=True, burn_in=2, sequence_length=2)
    experience = experience_for(agent, 1)
    with tf.GradientTape() as tape:
        tape.watch(experience.observation)
        last = Window(experience, scramble(agent.network, seed=1)).features()[0][-1]
    reached = np.abs(tape.gradient(last, experience.observation)[0]).sum(axis=1) > 0
    assert_array_equal(reached, [False, False, True, True, False])


def test_a_model_s_activity_loss_is_that_of_the_trained_rows():
    layer = keras.layers.Activation("linear", activity_regularizer=keras.regularizers.L1(1.0))
    model = keras.Sequential([keras.Input([4]), layer, keras.layers.Dense(5)])
    agent = make_agent(recurrent=True, model=model, n_step=2)
    experience, counts = experience_for(agent, 2), []
    for only_one_row in np.eye(6, dtype=np.float32):
        observation = experience.observation * only_one_row[:, None]
        Window(experience._replace(observation=observation), agent.network).features(training=True)
        counts.append(sum(agent.network.losses) > 0)
    assert_array_equal(counts, [False, True, True, True, False, False])


@pytest.mark.parametrize("cell", KERAS_CELLS)
def test_an_update_takes_batches_of_unknown_size(cell):
    known, unknown = (make_agent(recurrent=cell) for _ in range(2))
    experience = experience_for(known)
    spec = tf.nest.map_structure(
        lambda array: tf.TensorSpec([None, *array.shape[1:]], array.dtype), experience
    )
    known.train(experience)
    tf.function(lambda rows: unknown.train(rows), input_signature=[spec])(experience)
    for found, wanted in zip(unknown.network.weights, known.network.weights, strict=True):
        assert_allclose(found, wanted, atol=1e-6)
