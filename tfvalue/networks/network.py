"""The Keras model of every agent: torso, optional recurrent core, head."""

import dataclasses
import json
from typing import Any

import keras
import tensorflow as tf

from tfvalue import spaces, targets
from tfvalue.errors import UsageError
from tfvalue.heads import HEADS, DiscreteHead, DistributionalHead
from tfvalue.heads.streams import Stream
from tfvalue.networks.core import Core, State
from tfvalue.networks.own import OwnEncoder, restore_model
from tfvalue.networks.pairings import check_pairings
from tfvalue.networks.scaling import RewardUnit
from tfvalue.networks.torsos import BuiltInEncoder, Torso
from tfvalue.options import FIELDS, Options
from tfvalue.values import check_options


@keras.saving.register_keras_serializable("tfvalue")
class ValueNetwork(keras.Model):
    """Called on a batch of raw observations, gives Q-values in the environment's reward units.

    A NAF network gives its best actions instead. `decide` gives actions for every kind, and
    carries a recurrent network's state. `options.model` and `options.head_model` are Keras models
    or None.
    """

    def __init__(self, observation_spec: Any, action_spec: Any, options: Options, **kwargs: Any):
        super().__init__(**kwargs)
        self.actions = spaces.Actions(action_spec)
        check_pairings(options, self.actions.continuous)
        self.options = options
        self._observations = json.dumps(spaces.spec_to_data(observation_spec))  # Keras wraps nests
        self.mask_key = spaces.mask_key(observation_spec, options.action_mask)
        self._check_mask(observation_spec)

        seen_spec = spaces.without_mask(observation_spec, self.mask_key)
        encoder = BuiltInEncoder if options.model is None else OwnEncoder
        self.torso = Torso(encoder(seen_spec, options), options)
        self.core = Core(self.actions.size, options) if options.recurrent else None
        own = keras.layers.Identity() if options.model_role == "q_network" else options.head_model
        self.head = HEADS[options.head](self.actions.size, options, own)
        self.preference = None
        if options.preference:
            plain = dataclasses.replace(options, dueling=False, noisy=False)
            self.preference = Stream(self.actions.size, 1, plain, None)
        self.reward_unit = RewardUnit(options.reward_scale)

        example = tf.nest.map_structure(
            lambda spec: tf.zeros([1, *spec.shape], spec.dtype), observation_spec
        )
        features, _ = self.step(example, self.initial_state(1))
        self.feature_size = features.shape[1]
        for branch in (self.head, self.preference):
            if branch is not None:
                branch.build(tuple(features.shape))
        self.built = True

    @property
    def observation_spec(self) -> Any:
        return spaces.spec_from_data(json.loads(self._observations))

    @property
    def state_spec(self) -> tuple[tf.TensorSpec, ...]:
        sizes = () if self.core is None else self.core.state_sizes
        return tuple(tf.TensorSpec([size], name=f"state_{at}") for at, size in enumerate(sizes))

    def initial_state(self, batch_size: Any) -> State:
        return tuple(tf.zeros([batch_size, *spec.shape]) for spec in self.state_spec)

    def call(self, observation: Any, training: bool = False) -> tf.Tensor:
        observation = self.conform(observation)
        state = self.initial_state(tf.shape(tf.nest.flatten(observation)[0])[0])
        features, _ = self.step(observation, state, training)
        if isinstance(self.head, DiscreteHead):
            return self.head.q_values(features) * self.reward_unit.size()
        return self.actions.decode(self.head.greedy(features, None, None))

    def decide(self, observation: Any, state: State = ()) -> dict[str, Any]:
        """The greedy `action`, the next `state`, and `q_values` if actions are discrete."""
        features, state = self.step(observation, state)
        greedy = self.head.greedy(features, self.mask(observation), None)
        decision = {"action": self.actions.decode(greedy), "state": self.remember(state, greedy)}
        if isinstance(self.head, DiscreteHead):
            decision["q_values"] = self.head.q_values(features) * self.reward_unit.size()
        return decision

    def quantiles(self, observation: Any, taus: tf.Tensor, state: State = ()) -> tf.Tensor:
        """Returns [B, taus, actions] at the levels `taus` [N]."""
        if not isinstance(self.head, DistributionalHead):
            raise UsageError(f"The {self.options.head} head has no quantiles. Try iqn.")
        features, _ = self.step(observation, state)
        quantiles = self.head.quantiles(features, taus[None], None)
        return tf.transpose(quantiles, [0, 2, 1]) * self.reward_unit.size()

    def preference_logits(self, features: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """What exploring actions are drawn from, [B, A]: uniform unless there is a preference."""
        if self.preference is None:
            return targets.legal(tf.zeros([tf.shape(features)[0], self.actions.size]), mask)
        return targets.legal(self.preference(features)[:, :, 0], mask)

    def step(self, observation: Any, state: State, training: bool = False) -> tuple[Any, State]:
        """The head's input for one time step, and the next state."""
        features = self.features(observation, training)
        return (features, ()) if self.core is None else self.core.step(features, state)

    def remember(self, state: State, action: tf.Tensor) -> State:
        """Completes the state that `step` gave with the encoded action that was then taken."""
        return state and (*state[:-1], self.actions.as_vector(action))

    def features(self, observation: Any, training: bool = False) -> tf.Tensor:
        return self.torso.features(spaces.without_mask(observation, self.mask_key), training)

    def adapt(self, observation: Any) -> None:
        """Folds a batch into the statistics that observations are standardised by."""
        self.torso.encoder.adapt(spaces.without_mask(observation, self.mask_key))

    def mask(self, observation: Any) -> tf.Tensor | None:
        """Which actions are legal, [B, A]. A row with none, as at an episode's end, allows all."""
        if self.mask_key is None:
            return None
        flat = tf.reshape(tf.cast(observation[self.mask_key], tf.float32), [-1, self.actions.size])
        return flat >= tf.minimum(tf.reduce_max(flat, axis=1, keepdims=True), 1e-30)

    def conform(self, observation: Any) -> Any:
        """A batch of observations with the structure and types of the spec."""
        spec = self.observation_spec
        pairs = zip(tf.nest.flatten(observation), tf.nest.flatten(spec), strict=True)
        return tf.nest.pack_sequence_as(spec, [tf.cast(array, leaf.dtype) for array, leaf in pairs])

    def _check_mask(self, observation_spec: Any) -> None:
        if self.mask_key is None:
            return
        shape = observation_spec[self.mask_key].shape
        if self.actions.continuous or shape.num_elements() != self.actions.size:
            raise UsageError(
                f"The action mask has shape {shape}, but needs one entry for each discrete action. "
                "Fix it, or set action_mask=false."
            )

    def get_config(self) -> dict[str, Any]:
        plain = {
            name: getattr(self.options, name)
            for name, field in FIELDS.items()
            if not field.metadata["declared"].live and field.type != dict | None
        }
        return {
            "name": self.name,
            "observations": spaces.spec_to_data(self.observation_spec),
            "actions": spaces.spec_to_data(self.actions.spec),
            "options": plain,
            "models": keras.saving.serialize_keras_object(
                {"model": self.options.model, "head_model": self.options.head_model}
            ),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ValueNetwork":
        models: dict[str, Any] = {
            name: restore_model(saved) for name, saved in config["models"].items()
        }
        options = keras.saving.deserialize_keras_object(config["options"])
        return cls(
            spaces.spec_from_data(config["observations"]),
            spaces.spec_from_data(config["actions"]),
            Options(**check_options(options), **models),
            name=config["name"],
        )
