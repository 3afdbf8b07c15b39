"""What a head gives the learner: a forward pass, a greedy action, atoms and a loss."""

from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from tfvalue import losses, risk, targets
from tfvalue.heads.streams import Stream, pick_rows
from tfvalue.options import Options
from tfvalue.randomness import Draws
from tfvalue.targets import Atoms


class Fit(NamedTuple):
    """How well each sample of a batch is predicted."""

    loss: tf.Tensor
    error: tf.Tensor  # not negative; the sample's replay priority
    value: tf.Tensor  # of the action that was taken


class Head(keras.layers.Layer):
    """Turns features [B, F] into values, in the units that rewards are learned in.

    Methods that take `draws` are random when given them (noisy layers, sampled taus) and
    deterministic when given None.
    """

    continuous: ClassVar[bool] = False
    distributional: ClassVar[bool] = False
    allowed_losses: ClassVar[tuple[str, ...]] = ("squared", "huber")  # the first is the default
    refused: ClassVar[dict[str, str]] = {}  # switch: why it has no meaning here

    def __init__(
        self, num_actions: int, options: Options, own: keras.Layer | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_actions, self.options = num_actions, options
        self.stream = Stream(*self.stream_shape(), options, own)

    def stream_shape(self) -> tuple[int, int]:
        return self.num_actions, 1

    def build(self, input_shape: tuple) -> None:
        self.stream.build(input_shape)

    def greedy(self, features: tf.Tensor, mask: tf.Tensor | None, draws: Draws | None) -> tf.Tensor:
        """The best action, encoded."""
        raise NotImplementedError

    def bootstrap(self, features: tf.Tensor, policy: tf.Tensor, draws: Draws | None) -> Atoms:
        """The return [B, N] of following `policy`, which `greedy_policy` gave."""
        raise NotImplementedError

    def greedy_policy(
        self, features: tf.Tensor, mask: tf.Tensor | None, draws: Draws | None
    ) -> tf.Tensor:
        return self.greedy(features, mask, draws)

    def fit(
        self, features: tf.Tensor, action: tf.Tensor, target: Atoms, draws: Draws, training: bool
    ) -> Fit:
        raise NotImplementedError

    def adapt(self, target: Atoms, valid: tf.Tensor) -> None:
        """Sees each batch's targets before it is trained on them."""

    def value_weights(self) -> list[tuple[keras.Variable, Any]]:
        """Weights that values are proportional to, each with the power that it is so to."""
        return [(weight, 1.0) for weight in self.stream.output_weights()]

    def from_output(self, output: tf.Tensor) -> tf.Tensor:
        return targets.unsquash(output) if self.options.value_rescaling else output

    def to_output(self, value: tf.Tensor) -> tf.Tensor:
        return targets.squash(value) if self.options.value_rescaling else value

    def regress(self, output: tf.Tensor, target: Atoms) -> Fit:
        """Fits one number [B] to the target's mean."""
        error = self.to_output(target.mean()) - output
        huber = self.options.loss == "huber"
        loss = losses.huber(error, self.options.huber_threshold) if huber else tf.square(error)
        return Fit(loss, tf.abs(error), self.from_output(output))


class DiscreteHead(Head):
    """A head with a return for every action."""

    def atoms(self, features: tf.Tensor, draws: Draws | None) -> Atoms:
        """Every action's return, [B, A, N]."""
        raise NotImplementedError

    def q_values(self, features: tf.Tensor, draws: Draws | None = None) -> tf.Tensor:
        return self.atoms(features, draws).mean()

    def scores(
        self, features: tf.Tensor, draws: Draws | None, sample_taus: bool = True
    ) -> tf.Tensor:
        """What actions are ranked by, [B, A]."""
        return self.q_values(features, draws)

    def greedy(self, features: tf.Tensor, mask: tf.Tensor | None, draws: Draws | None) -> tf.Tensor:
        return tf.argmax(targets.legal(self.scores(features, draws), mask), axis=1)

    def greedy_policy(
        self, features: tf.Tensor, mask: tf.Tensor | None, draws: Draws | None
    ) -> tf.Tensor:
        return tf.one_hot(self.greedy(features, mask, draws), self.num_actions)

    def bootstrap(self, features: tf.Tensor, policy: tf.Tensor, draws: Draws | None) -> Atoms:
        return targets.under_policy(self.atoms(features, draws), policy)

    def taken(self, outputs: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Picks [B, N] from [B, A, N]."""
        return pick_rows(outputs, action)


class DistributionalHead(DiscreteHead):
    """A head that knows each return's quantiles, and so can rank actions by a risk measure."""

    distributional = True

    def quantiles(self, features: tf.Tensor, taus: tf.Tensor, draws: Draws | None) -> tf.Tensor:
        """Every action's return [B, A, N] at `taus` [B or 1, N]."""
        raise NotImplementedError

    def taus(self, features: tf.Tensor, count: int, draws: Draws | None) -> tf.Tensor:
        if draws is None:
            return (tf.range(count, dtype=tf.float32)[None] + 0.5) / count
        if self.options.shared_taus:
            return draws.stratified(count)[None]
        return draws.uniform([tf.shape(features, tf.int64)[0], count])

    def scores(
        self, features: tf.Tensor, draws: Draws | None, sample_taus: bool = True
    ) -> tf.Tensor:
        if self.options.risk == "neutral":
            return self.q_values(features, draws)
        return self.risk_values(features, self.options.risk, draws, sample_taus)

    def risk_values(
        self, features: tf.Tensor, measure: str, draws: Draws | None, sample_taus: bool
    ) -> tf.Tensor:
        count = self.options.num_action_taus
        if draws is not None and sample_taus:
            taus = risk.distort(self.taus(features, count, draws), measure)
        else:
            # A constant, so that exports need none of the distortion's special functions.
            with tf.init_scope():
                midpoints = risk.distort(self.taus(features, count, None), measure).numpy()
            taus = tf.constant(midpoints)
        return self.mean_quantile(features, taus, draws)

    def mean_quantile(self, features: tf.Tensor, taus: tf.Tensor, draws: Draws | None) -> tf.Tensor:
        return tf.reduce_mean(self.quantiles(features, taus, draws), axis=2)

    def regress_quantiles(self, outputs: tf.Tensor, taus: tf.Tensor, target: Atoms) -> Fit:
        """Fits quantiles [B, N] to evenly weighted target atoms."""
        threshold = self.options.huber_threshold if self.options.loss == "huber" else 0.0
        loss, error = losses.quantile_loss(outputs, taus, self.to_output(target.values), threshold)
        return Fit(loss, error, tf.reduce_mean(self.from_output(outputs), axis=1))
