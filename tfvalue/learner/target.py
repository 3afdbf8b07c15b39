"""The target network: the same Keras model, run with a second set of weights."""

import keras
import tensorflow as tf

from tfvalue.networks import ValueNetwork
from tfvalue.networks.scaling import RewardUnit, Standardize


class TargetWeights:
    """Follows every weight of the network, batch-norm statistics included.

    Nothing is cloned, so any model works. The units of observations and rewards are not weights
    of the function being learned, and both networks use the current ones.
    """

    def __init__(self, network: ValueNetwork) -> None:
        units = {
            id(weight)
            for layer in network._flatten_layers()
            if isinstance(layer, Standardize | RewardUnit)
            for weight in layer.weights
        }
        self.followed = [weight for weight in network.weights if id(weight) not in units]
        self.variables = [tf.Variable(weight.value, trainable=False) for weight in self.followed]

    def in_use(self) -> keras.StatelessScope:
        """Within this context the network computes with the target's weights."""
        # Read once: a plain graph merges repeated passes only if they take the same tensors.
        values = [variable.read_value() for variable in self.variables]
        return keras.StatelessScope(list(zip(self.followed, values, strict=True)))

    def copy_of(self, weight: keras.Variable) -> tf.Variable:
        return next(
            copy for own, copy in zip(self.followed, self.variables, strict=True) if own is weight
        )

    def follow(self, rate: float) -> None:
        for weight, copy in zip(self.followed, self.variables, strict=True):
            blends = rate < 1 and copy.dtype.is_floating
            copy.assign(copy + rate * (weight.value - copy) if blends else weight.value)
