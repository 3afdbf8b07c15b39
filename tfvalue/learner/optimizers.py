"""Any Keras optimizer, with our clipping in front of it."""

from typing import Any

import keras
import tensorflow as tf

from tfvalue import schedules
from tfvalue.compiling import compiled
from tfvalue.errors import UsageError
from tfvalue.options import Options


class Descent:
    """Takes gradient steps on some weights."""

    def __init__(
        self, weights: list[keras.Variable], learning_rate: Any, options: Options, step: tf.Variable
    ) -> None:
        if not weights:
            raise UsageError("The model has no trainable weights. Unfreeze some of its layers.")
        self.weights, self._options = weights, options
        self.optimizer = _make_optimizer(learning_rate, options, step)
        self.optimizer.build(weights)
        # Even when the network runs as a plain graph, XLA makes this one pass over each weight.
        self._apply = compiled(self._clip_and_apply, xla=options.jit_compile is not False)

    def minimize(self, loss: tf.Tensor, tape: tf.GradientTape) -> None:
        unconnected = tf.UnconnectedGradients.ZERO
        values = [weight.value for weight in self.weights]
        gradients = tape.gradient(loss, values, unconnected_gradients=unconnected)
        self._apply([tf.convert_to_tensor(gradient) for gradient in gradients])

    def _clip_and_apply(self, gradients: list[tf.Tensor]) -> None:
        self.optimizer.apply(clip(gradients, self._options))


def clip(gradients: list[tf.Tensor], options: Options) -> list[tf.Tensor]:
    if options.clip_value is not None:
        limit = options.clip_value
        gradients = [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
    if options.clip_norm is not None:
        gradients = [tf.clip_by_norm(gradient, options.clip_norm) for gradient in gradients]
    if options.clip_global_norm is not None:
        gradients, _ = tf.clip_by_global_norm(gradients, options.clip_global_norm)
    return gradients


def _make_optimizer(learning_rate: Any, options: Options, step: tf.Variable) -> keras.Optimizer:
    given = options.optimizer
    if isinstance(given, keras.Optimizer):
        return type(given).from_config(given.get_config()) if given.built else given
    if not isinstance(given, str):
        raise UsageError(f"optimizer must be a name or a Keras 3 optimizer; got {given!r}.")

    def decaying() -> tf.Tensor:
        end = learning_rate * options.learning_rate_decay
        return schedules.linear(step, learning_rate, end, options.steps)

    settings = {"learning_rate": decaying if isinstance(learning_rate, float) else learning_rate}
    try:
        kind = type(keras.optimizers.get(given.lower()))
    except (TypeError, ValueError):
        raise UsageError(f"Keras has no optimizer {given!r}. Try adam, rmsprop or sgd.") from None
    try:
        return kind(**settings, **options.optimizer_kwargs or {})
    except (TypeError, ValueError) as error:
        raise UsageError(f"Cannot make the {given} optimizer: {error}") from error
