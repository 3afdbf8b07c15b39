"""The one update: target, loss, weights, clipping, optimizer, target network."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfvalue import losses, targets
from tfvalue.exploration.preference import Temperature
from tfvalue.heads import DiscreteHead
from tfvalue.learner.optimizers import Descent
from tfvalue.learner.target import TargetWeights
from tfvalue.learner.windows import Window
from tfvalue.networks import ValueNetwork
from tfvalue.randomness import Draws, Generator
from tfvalue.targets import Atoms
from tfvalue.tfagents import LossInfo, Trajectory


class Report(NamedTuple):
    """The `extra` of a LossInfo."""

    priority: tf.Tensor  # [B], for `update_priorities`
    metrics: dict[str, tf.Tensor]


class Learner:
    def __init__(self, network: ValueNetwork, updates: tf.Variable, steps: tf.Variable) -> None:
        self.network, self.options = network, network.options
        self.updates = updates
        self.target = TargetWeights(network)
        self.random = Generator(self.options.seed, "learning")
        self.temperature = Temperature(self.options) if self.options.preference else None
        self.preference_descent = None

        weights = network.trainable_weights
        is_apart = self.options.preference and not self.options.preference_joint
        # The values come first: they get the user's optimizer object, and the preference a copy.
        trained = _without(weights, network.preference) if is_apart else weights
        self.descent = Descent(trained, self.options.learning_rate, self.options, steps)
        if is_apart:
            self.preference_descent = Descent(
                _without(weights, network.head),
                self.options.preference_learning_rate,
                self.options,
                steps,
            )

    def state(self) -> dict[str, list[Any]]:
        """Every variable besides the network's own and the counters."""
        apart = self.preference_descent
        return {
            "target": self.target.variables,
            "optimizer": self.descent.optimizer.variables,
            "preference_optimizer": apart.optimizer.variables if apart else [],
            "temperature": self.temperature.variables if self.temperature else [],
            "learning_random": [self.random.counter],
        }

    def loss(self, experience: Trajectory, weights: tf.Tensor | None, training: bool) -> LossInfo:
        """The loss, with nothing learned from it."""
        window, draws = Window(experience, self.network), self.random.next()
        return self._loss(window, self._target(window, draws), weights, draws, training)

    def update(self, experience: Trajectory, weights: tf.Tensor | None) -> LossInfo:
        window, draws = Window(experience, self.network), self.random.next()
        self._adapt_units(window)
        target = self._target(window, draws)
        self.network.head.adapt(target, window.valid)
        with tf.GradientTape() as tape:
            info = self._loss(window, target, weights, draws, training=True)
        self.descent.minimize(info.loss, tape)
        if self.temperature and self.options.preference_joint:
            self._update_temperature(window, info.extra.metrics["entropy"])
        self._move_target(self.updates.assign_add(1))
        return info

    def update_preference(self, experience: Trajectory) -> dict[str, tf.Tensor]:
        """The preference's own update, when it is not trained jointly."""
        assert self.preference_descent is not None
        window = Window(experience, self.network)
        with tf.GradientTape() as tape:
            features, _ = window.features(training=True)
            metrics = self._preference_metrics(window, features)
            loss = self._reduce(metrics.pop("losses"), window, None)
        self.preference_descent.minimize(loss, tape)
        self._update_temperature(window, metrics["entropy"])
        return metrics

    def _adapt_units(self, window: Window) -> None:
        """Tracks the size of observations and rewards, keeping learned values as they were.

        Rescaling the output layer to match is PopArt (van Hasselt et al. 2016, arXiv 1602.07714).
        """
        self.network.adapt(window.observation)
        if self.options.reward_scale is None:
            ratio = self.network.reward_unit.adapt(window.first_reward, window.valid)
            for weight, power in self.network.head.value_weights():
                for variable in (weight.value, self.target.copy_of(weight)):
                    variable.assign(variable * ratio**power)

    def _target(self, window: Window, draws: Draws) -> Atoms:
        head, mask = self.network.head, self.network.mask(window.next_observation)
        reward = window.reward / self.network.reward_unit.size()
        if self.options.double:
            choice = self._next_policy(window.features()[1], mask, draws)
        with self.target.in_use():
            features, next_features = window.features()
            if not self.options.double:
                choice = self._next_policy(next_features, mask, draws)
            policy, entropy_bonus = choice
            bootstrap = head.bootstrap(next_features, policy, draws)
            if self.options.munchausen:
                reward += self._log_policy_bonus(window, features, draws)
                reward += window.discount * entropy_bonus
        return targets.backup(bootstrap, reward, window.discount)

    def _next_policy(
        self, features: tf.Tensor, mask: tf.Tensor | None, draws: Draws
    ) -> tuple[tf.Tensor, tf.Tensor | float]:
        """The policy at the next state, and what its entropy is worth."""
        if not self.options.munchausen:
            return self.network.head.greedy_policy(features, mask, draws), 0.0
        log_policy = self._log_policy(features, mask, draws)
        entropy = -tf.reduce_sum(tf.exp(log_policy) * log_policy, axis=1)
        return tf.exp(log_policy), self.options.munchausen_temperature * entropy

    def _log_policy_bonus(self, window: Window, features: tf.Tensor, draws: Draws) -> tf.Tensor:
        options = self.options
        log_policy = self._log_policy(features, self.network.mask(window.observation), draws)
        bonus = options.munchausen_temperature * tf.gather(log_policy, window.action, batch_dims=1)
        return options.munchausen_scale * tf.maximum(bonus, options.munchausen_clip)

    def _log_policy(self, features: tf.Tensor, mask: tf.Tensor | None, draws: Draws) -> tf.Tensor:
        q_values = self._discrete_head.q_values(features, draws)
        return targets.log_policy(q_values, mask, self.options.munchausen_temperature)

    def _loss(
        self, window: Window, target: Atoms, weights: tf.Tensor | None, draws: Draws, training: bool
    ) -> LossInfo:
        features, _ = window.features(training)
        fit = self.network.head.fit(features, window.action, target, draws, training)
        metrics = {"q": _valid_mean(fit.value, window) * self.network.reward_unit.size()}
        loss = tf.add_n([self._reduce(fit.loss, window, weights), *self.network.losses])
        metrics["loss"] = loss
        if self.options.preference and self.options.preference_joint:
            metrics |= self._preference_metrics(window, features)
            loss += self._reduce(metrics.pop("losses"), window, weights)
        return LossInfo(loss, Report(self._priority(fit.error, window), metrics))

    def _preference_metrics(self, window: Window, features: tf.Tensor) -> dict[str, tf.Tensor]:
        assert self.temperature is not None
        with self.target.in_use():
            scores = self._discrete_head.scores(window.features()[0], None)
        unit = self.network.reward_unit.size()
        temperature = tf.stop_gradient(self.temperature.value(unit))
        logits = self.network.preference_logits(features, self.network.mask(window.observation))
        loss, entropy = losses.preference_loss(tf.nn.log_softmax(logits), scores, temperature)
        return {
            "losses": loss,
            "preference_loss": _valid_mean(loss, window),
            "entropy": _valid_mean(entropy, window),
            "temperature": temperature * unit,
        }

    def _update_temperature(self, window: Window, entropy: tf.Tensor) -> None:
        assert self.temperature is not None
        mask = self.network.mask(window.observation)
        choices = float(self.network.actions.size)
        if mask is not None:
            choices = tf.reduce_sum(tf.cast(mask, tf.float32), axis=1)
        self.temperature.update(entropy, _valid_mean(tf.math.log(choices), window))

    def _reduce(self, losses: tf.Tensor, window: Window, weights: tf.Tensor | None) -> tf.Tensor:
        """Rows that end an episode hold no transition: they count as zero, as in TF-Agents."""
        by_sequence = tf.reduce_mean(window.by_sequence(losses * window.valid), axis=1)
        if weights is not None:
            by_sequence *= tf.reshape(tf.cast(weights, tf.float32), [-1])
        return (tf.reduce_sum if self.options.reduction == "sum" else tf.reduce_mean)(by_sequence)

    def _priority(self, error: tf.Tensor, window: Window) -> tf.Tensor:
        error, valid = window.by_sequence(error * window.valid), window.by_sequence(window.valid)
        mean = tf.reduce_sum(error, axis=1) / tf.maximum(tf.reduce_sum(valid, axis=1), 1.0)
        return mean + self.options.priority_max_share * (tf.reduce_max(error, axis=1) - mean)

    def _move_target(self, updates: tf.Tensor) -> None:
        period, rate = self.options.target_update_period, self.options.target_update_rate
        if period == 1:
            self.target.follow(rate)
        else:
            tf.cond(updates % period == 0, lambda: self.target.follow(rate), lambda: None)

    @property
    def _discrete_head(self) -> DiscreteHead:
        assert isinstance(self.network.head, DiscreteHead)
        return self.network.head


def _valid_mean(samples: tf.Tensor, window: Window) -> tf.Tensor:
    return tf.reduce_sum(samples * window.valid) / tf.maximum(tf.reduce_sum(window.valid), 1.0)


def _without(weights: list[Any], layer: Any) -> list[Any]:
    excluded = {id(weight) for weight in layer.weights}
    return [weight for weight in weights if id(weight) not in excluded]
