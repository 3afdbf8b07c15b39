"""The loss of one sample at a time, in NumPy, from the papers' equations.

Only the forward passes are the library's: `Outputs` asks a network for its raw numbers.
"""

import numpy as np
import tensorflow as tf
from builders import FIRST, LAST


def softmax(logits):
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def midpoints(count):
    return (np.arange(count) + 0.5) / count


def huber(error, threshold):
    size = abs(error)
    return size**2 / 2 if size <= threshold else threshold * (size - threshold / 2)


class Outputs:
    """What one network says at every row of some windows. Methods take `at`: (window, row)."""

    def __init__(self, network, experience):
        self.options, self.head = network.options, network.head
        state, steps = tuple(part[:, 0] for part in experience.policy_info), []
        for time in range(experience.reward.shape[1]):
            goes_on = tf.cast(experience.step_type[:, time, None] != FIRST, tf.float32)
            observation = tf.nest.map_structure(lambda x, at=time: x[:, at], experience.observation)
            features, state = network.step(observation, tuple(part * goes_on for part in state))
            state = network.remember(state, network.actions.encode(experience.action[:, time]))
            steps.append(features)
        self._features, self._cache = tf.concat(steps, axis=0), {}
        self._shape = len(steps), len(steps[0])

    def raw(self, at, taus=()):
        """[actions, atoms]. Only IQN reads the taus."""
        key = tuple(taus) if self.options.head == "iqn" else None
        if key not in self._cache:
            if key is None:
                outputs = self.head.stream(self._features)
            else:
                outputs = self.head.outputs(self._features, tf.constant([key], tf.float32), None)
            if self.options.advantage_learning:
                best = np.max(outputs, axis=1, keepdims=True)
                outputs = best + (1 - self.options.advantage_learning) * (outputs.numpy() - best)
            self._cache[key] = np.float64(outputs).reshape(*self._shape, *outputs.shape[1:])
        return self._cache[key][at[1], at[0]]

    def squash(self, value):
        squashed = np.sign(value) * (np.sqrt(np.abs(value) + 1) - 1) + 1e-3 * value
        return squashed if self.options.value_rescaling else value

    def unsquash(self, output):
        root = (np.sqrt(1 + 4e-3 * (np.abs(output) + 1 + 1e-3)) - 1) / 2e-3
        return np.sign(output) * (root**2 - 1) if self.options.value_rescaling else output

    def support(self):
        options = self.options
        ends = np.array([options.value_min, options.value_max]) * options.reward_scale
        return np.linspace(*self.squash(ends), options.num_atoms)

    def distribution(self, at, taus):
        """Values and probabilities, both [actions, atoms]."""
        raw = self.raw(at, taus)
        if self.options.head == "c51":
            return np.broadcast_to(self.unsquash(self.support()), raw.shape), softmax(raw)
        return self.unsquash(raw), np.full(raw.shape, 1 / raw.shape[1])

    def scores(self, at):
        level = float(self.options.risk.partition("cvar:")[2] or 1)
        taus = level * midpoints(self.options.num_action_taus)
        values, weights = self.distribution(at, taus)
        if level == 1 or self.options.head == "iqn":
            return (values * weights).sum(axis=1)
        pairs = zip(values, weights.cumsum(axis=1), strict=True)
        return np.array([row[np.searchsorted(below, taus)].mean() for row, below in pairs])

    def peak(self, at):
        return self.options.peak_reach * np.tanh(self.raw(at)[0, 1:4] / self.options.peak_reach)

    def best_action(self, at):
        return self.peak(at).clip(-1, 1)

    def quadratic(self, at, action):
        raw = self.raw(at)[0]
        lower = np.diag(np.exp(5 * np.tanh(raw[4:7] / 5)))
        lower[np.tril_indices(3, -1)] = raw[7:]
        best = self.best_action(at)
        short_of_bound = np.diag(lower) ** 2 * abs(self.peak(at) - best) @ abs(action - best)
        return raw[0] - np.sum((lower.T @ (action - best)) ** 2) / 2 - short_of_bound


class Oracle:
    """Takes IQN's taus at their midpoints, as the library must be made to."""

    def __init__(self, online, target, experience):
        self.options, self.spec = online.options, online.actions.spec
        self.online, self.target = Outputs(online, experience), Outputs(target, experience)
        self.rows = tf.nest.map_structure(np.asarray, experience)

    def losses_and_priorities(self):
        options, results = self.options, []
        start, length = (options.burn_in, options.sequence_length) if options.recurrent else (0, 1)
        for window, kinds in enumerate(self.rows.step_type):
            rows = [row for row in range(start, start + length) if kinds[row] != LAST]
            losses, errors = np.transpose([self.fit((window, row)) for row in rows] or [(0, 0)])
            results.append((losses.sum() / length, 0.9 * errors.max() + 0.1 * errors.mean()))
        return np.transpose(results)

    def fit(self, at):
        options, online, action = self.options, self.online, self.rows.action[at]
        values, weights = self.backup(at)
        threshold = options.huber_threshold if options.loss == "huber" else 0
        if options.head in ("q", "naf"):
            if options.head == "naf":
                unit = (action - self.spec.minimum) / (self.spec.maximum - self.spec.minimum)
                predicted = online.quadratic(at, 2 * unit - 1)
            else:
                predicted = online.raw(at)[action, 0]
            error = online.squash(values @ weights) - predicted
            return huber(error, threshold) if threshold else error**2, abs(error)
        if options.head == "c51":
            wanted = self.project(online.squash(values), weights)
            cross_entropy = -wanted @ np.log(softmax(online.raw(at)[action]))
            return cross_entropy, cross_entropy + wanted @ np.log(wanted + 1e-300)
        taus = midpoints(options.num_taus if options.head == "iqn" else options.num_quantiles)
        loss = priority = 0
        for tau, predicted in zip(taus, online.raw(at, taus)[action], strict=True):
            for error in online.squash(values) - predicted:
                size = huber(error, threshold) / threshold if threshold else abs(error)
                loss += abs(tau - (error < 0)) * size / len(values)
                priority += abs(error) / len(values) / len(taus)
        return loss, priority

    def project(self, values, weights):
        support = self.online.support()
        wanted = np.zeros(len(support) + 1)
        for value, weight in zip(values, weights, strict=True):
            below, share = divmod(np.interp(value, support, range(len(support))), 1)
            wanted[int(below) : int(below) + 2] += weight * (1 - share), weight * share
        return wanted[:-1]

    def backup(self, at):
        options, rows, (window, row) = self.options, self.rows, at
        reward, discount, limit = 0.0, 1.0, options.reward_clip or np.inf
        while row < at[1] + options.n_step and rows.step_type[window, row] != LAST:
            clipped = np.clip(rows.reward[window, row], -limit, limit)
            reward += discount * clipped * options.reward_scale
            discount *= options.gamma * rows.discount[window, row]
            row += 1
        ahead, chooser = (window, row), self.online if options.double else self.target
        if options.head == "naf":
            value = self.target.unsquash(self.target.quadratic(ahead, chooser.best_action(ahead)))
            return np.array([reward + discount * value]), np.ones(1)

        values, weights = self.target.distribution(ahead, midpoints(options.num_target_taus))
        scores = self.legal_scores(chooser, ahead)
        policy = np.eye(len(scores))[scores.argmax()]
        if options.munchausen:
            temperature = options.munchausen_temperature
            policy = softmax(scores / temperature)
            reward -= discount * temperature * policy @ np.log(policy + 1e-300)
            taken = softmax(self.legal_scores(self.target, at) / temperature)[rows.action[at]]
            bonus = temperature * np.log(taken + 1e-300)
            reward += options.munchausen_scale * max(bonus, options.munchausen_clip)
        if options.head == "c51":
            return reward + discount * values[0], policy @ weights
        return reward + discount * (policy @ values), weights[0]

    def legal_scores(self, outputs, at):
        observation = self.rows.observation
        mask = observation["action_mask"][at] if isinstance(observation, dict) else np.ones(1)
        return np.where(mask if mask.any() else 1, outputs.scores(at), -np.inf)
