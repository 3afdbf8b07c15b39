"""Every option, declared once: type, default, range and one line of help.

`recipes` holds the defaults that differ by kind of space, and what each named agent sets.
"""

import dataclasses
import math
from typing import Any


@dataclasses.dataclass(frozen=True)
class Declaration:
    help: str
    low: float = -math.inf
    high: float = math.inf
    above: float = -math.inf
    choices: tuple[str, ...] = ()
    live: bool = False  # may also be a Python object, which a run folder cannot hold as text

    def allows(self, number: float) -> bool:
        return self.low <= number <= self.high and number > self.above

    def range(self) -> str:
        limits = {"above": self.above, "at least": self.low, "at most": self.high}
        return " and ".join(f"{words} {at:,}" for words, at in limits.items() if math.isfinite(at))


def option(default: Any, help: str, **limits: Any) -> Any:
    return dataclasses.field(default=default, metadata={"declared": Declaration(help, **limits)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Run"""

    steps: int = option(50_000, "Environment steps to train for; schedules run over them.", low=1)
    seed: int = option(0, "Seeds weights, exploration, replay and environments.", low=0, high=2**32)
    progress: bool = option(True, "Show a progress bar.")
    log_every: int = option(1_000, "Steps between log rows and callbacks.", low=1)
    eval_every: int | None = option(
        None, "Steps between evaluations; 0 is never, none is ten times a saved run.", low=0
    )
    eval_episodes: int = option(10, "Episodes in each of those evaluations.", low=1)
    eval_max_steps: int = option(
        10_000, "Step cap for evaluating an environment that has no time limit.", low=1
    )
    target_score: float | None = option(None, "Stop once an evaluation's mean reaches this.")
    checkpoint_every: int | None = option(
        None, "Steps between checkpoints; 0 is only at the end, none paces them by time.", low=0
    )
    device: str | None = option(
        None, "Where the network lives, like 'GPU:0'; none is a GPU for images, else the CPU."
    )
    threads: int | None = option(
        None,
        "TensorFlow's threads, for the whole process; 0 suits them to the network.",
        low=0,
        high=1024,
    )
    jit_compile: bool | None = option(None, "Use XLA; none chooses for the model.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class EnvironmentOptions:
    """Environment"""

    num_envs: int = option(8, "Copies of the environment stepped together.", low=1, high=4096)
    env_kwargs: dict | None = option(None, "Keyword arguments for making the environment.")
    max_episode_steps: int | None = option(None, "Truncate training episodes here.", low=1)
    subprocesses: bool = option(False, "Step each copy in its own process.")
    frame_stack: int = option(1, "Observations stacked into one input.", low=1, high=64)
    life_loss: bool = option(False, "Atari: a lost life ends the bootstrap, but not the game.")
    action_mask: bool | str = option(
        True, "Use 'action_mask' from the observation or info if there; or name the key."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """Network"""

    head: str = option("q", "What is predicted, like q, c51, qr, iqn or naf.")
    hidden: tuple = option(
        (128, 128), "Dense widths; the last belongs to the head.", low=1, high=16_384
    )
    layer_norm: bool = option(True, "Layer normalisation in the dense layers.")
    activation: str = option("relu", "Follows each dense layer.", choices=("relu", "silu"))
    fourier_scale: float | None = option(
        None, "The torso's first dense layer makes waves of this frequency instead.", above=0
    )
    normalize_observations: bool = option(True, "Standardise inputs by running statistics.")
    batch_norm: bool = option(False, "Batch normalisation on the input.")
    torso: str = option("nature", "Convolutions for images.", choices=("nature", "impala"))
    torso_width: int = option(1, "Multiplies the convolutions' filters.", low=1, high=16)
    spectral_norm: bool = option(False, "Spectral normalisation, if the torso is impala.")
    dueling: bool = option(False, "Separate value and advantage streams.")
    advantage_learning: float = option(
        0.0,
        "Q head: learn the gaps between actions 1 / (1 - this) times as wide.",
        low=0,
        high=0.99,
    )
    noisy: bool = option(False, "Noisy layers in the head.")
    noisy_scale: float = option(0.5, "Initial size of that noise.", above=0)
    peak_reach: float = option(
        1.0, "NAF: how far out Q may peak, where the action's bounds are at 1.", low=1
    )
    recurrent: bool | str = option(
        False, "A recurrent core; true is lstm.", choices=("lstm", "gru")
    )
    recurrent_size: int = option(64, "Units in the core.", low=1, high=16_384)
    burn_in: int = option(2, "Replayed steps that only warm the core's state.", low=0, high=1_000)
    sequence_length: int = option(10, "Replayed steps that are trained on.", low=1, high=1_000)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Your own model"""

    model: str | None = option(
        None, "A Keras model, a function that builds one, or a .keras or .h5 file.", live=True
    )
    model_role: str | None = option(
        None, "What it serves as; none follows from the head.", choices=("q_network", "torso")
    )
    model_layer: str | None = option(None, "Cut it after this layer and use that as the torso.")
    head_model: str | None = option(
        None, "A Keras model, as for `model`, to replace the head's dense layers.", live=True
    )
    trust_model: bool = option(False, "Let a model file run the code that it holds.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistributionOptions:
    """Return distributions"""

    risk: str = option("neutral", "How returns are ranked: cvar:X, wang:X, cpw:X or power:X.")
    num_taus: int = option(8, "IQN: taus for the prediction (N).", low=1, high=1_024)
    num_target_taus: int = option(8, "IQN: taus for the target (N').", low=1, high=1_024)
    num_action_taus: int = option(32, "Taus that choose an action (K).", low=1, high=1_024)
    num_cosines: int = option(64, "IQN: size of the cosine embedding.", low=1, high=1_024)
    shared_taus: bool = option(True, "Draw one stratified set of taus for a whole batch.")
    sample_action_taus: bool = option(True, "Collect with sampled taus instead of midpoints.")
    num_quantiles: int = option(32, "QR-DQN: quantiles per action.", low=1, high=1_024)
    num_atoms: int = option(51, "C51: atoms per action.", low=2, high=1_024)
    value_min: float | None = option(None, "C51: lowest return; none grows to fit.")
    value_max: float | None = option(None, "C51: highest return; none grows to fit.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TargetOptions:
    """Targets"""

    gamma: float = option(0.99, "Discount.", low=0, high=1)
    n_step: int = option(5, "Rewards summed before bootstrapping.", low=1, high=1_000)
    double: bool = option(False, "The online network picks the next action.")
    munchausen: bool = option(False, "Munchausen's soft target and log-policy bonus.")
    munchausen_scale: float = option(0.9, "Weight of that bonus.", low=0, high=1)
    munchausen_temperature: float = option(0.03, "Temperature of that policy.", above=0)
    munchausen_clip: float = option(-1.0, "Floor of that bonus.", high=0)
    value_rescaling: bool = option(False, "Predict a square root of the value, as R2D2 does.")
    reward_scale: float | None = option(
        None, "Multiplies rewards for learning; none adapts to their size.", above=0
    )
    reward_clip: float | None = option(None, "Clip rewards to this size for learning.", above=0)
    target_update_period: int = option(1, "Updates between moves of the target network.", low=1)
    target_update_rate: float = option(
        0.01,
        "Size of each move; 1 is a copy, and the default if you set a period.",
        above=0,
        high=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class UpdateOptions:
    """Updates"""

    batch_size: int = option(64, "Windows per update.", low=1, high=65_536)
    warmup_steps: int = option(1_000, "Steps before the first update.", low=0)
    train_every: int = option(1, "Steps between rounds of updates.", low=1)
    updates_per_train: int = option(1, "Updates in each round.", low=1)
    overlap: bool = option(
        False, "Update while the environments step. Usually on with 8 or more, except on pixels."
    )
    loss: str | None = option(
        None,
        "None is the head's unbiased loss.",
        choices=("squared", "huber", "pinball", "cross_entropy"),
    )
    huber_threshold: float = option(1.0, "Where the Huber loss turns linear (kappa).", low=0)
    reduction: str = option("mean", "How a batch's losses combine.", choices=("mean", "sum"))
    optimizer: str = option("adam", "A Keras optimizer, or its name.", live=True)
    optimizer_kwargs: dict | None = option(None, "Keyword arguments for a named optimizer.")
    learning_rate: float = option(
        1e-3, "A number, or a Keras schedule over updates.", low=0, live=True
    )
    learning_rate_decay: float = option(
        0.05, "The share of that number left at the end of the run.", low=0, high=1
    )
    clip_global_norm: float | None = option(
        10.0, "Clip all gradients by their joint norm.", above=0
    )
    clip_norm: float | None = option(None, "Clip each gradient by its own norm.", above=0)
    clip_value: float | None = option(None, "Clip each gradient element.", above=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """Replay"""

    replay_capacity: int = option(200_000, "Steps kept, summed over environments.", low=2)
    replay: str | None = option(
        None, "A function from (data_spec, num_envs) to your own ReplayBuffer.", live=True
    )
    recency: float = option(
        1.0,
        "Uniform replay: how many times as often the newest step is drawn as the oldest.",
        low=1,
    )
    prioritized: bool = option(False, "Replay large errors more often.")
    priority_exponent: float = option(0.6, "How strongly; 0 is uniform.", low=0, high=1)
    priority_floor: float = option(0.01, "Added to every error.", low=0)
    priority_max_share: float = option(
        0.9, "A sequence's priority: this much of its largest error, the rest mean.", low=0, high=1
    )
    importance_weights: bool = option(True, "Correct the bias of prioritized draws.")
    importance_start: float = option(0.4, "That correction's exponent at first.", low=0, high=1)
    importance_end: float = option(1.0, "And at the end of the run.", low=0, high=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExplorationOptions:
    """Exploration"""

    explorer: str = option(
        "epsilon",
        "How to explore; or your own Explorer.",
        choices=("epsilon", "ucb", "boltzmann", "ou", "gaussian"),
        live=True,
    )
    epsilon_start: float = option(1.0, "Chance of exploring at first.", low=0, high=1)
    epsilon_end: float = option(0.02, "And after the decay.", low=0, high=1)
    epsilon_hold_steps: int = option(0, "Steps before the decay begins.", low=0)
    epsilon_decay_steps: int | None = option(None, "Its length; none is a share of the run.", low=0)
    epsilon_decay_share: float = option(0.15, "That share.", low=0, high=1)
    ucb_gain: float = option(2.0, "Weight of UCB's bonus.", low=0)
    boltzmann_temperature: float = option(0.1, "Softness of Boltzmann exploration.", above=0)
    noise_start: float = option(0.6, "Size of action noise at first; actions span -1 to 1.", low=0)
    noise_end: float = option(0.2, "The size that the noise falls towards.", low=0)
    noise_half_life: int | None = option(
        None,
        "Steps that halve its distance from noise_end; none is a line over the run. The default is "
        "fitted to the run's length, and is none if you set noise_end.",
        low=1,
    )
    noise_reversion: float = option(0.15, "Ornstein-Uhlenbeck's pull towards zero.", low=0, high=1)
    preference: bool = option(False, "Explore by a learned preference instead of uniformly.")
    preference_joint: bool = option(True, "Train it in the same update as the values.")
    preference_every: int = option(2, "If not: steps between its own updates.", low=1)
    preference_learning_rate: float = option(1e-4, "If not: its own learning rate.", low=0)
    temperature: float | None = option(
        None, "The preference's temperature in reward units; none learns it.", above=0
    )
    temperature_learning_rate: float = option(3e-3, "Adam's rate for its logarithm.", low=0)
    entropy_ratio: float = option(0.7, "Its target entropy, over log(actions).", low=0, high=1)


SECTIONS = (
    RunOptions,
    EnvironmentOptions,
    NetworkOptions,
    ModelOptions,
    DistributionOptions,
    TargetOptions,
    UpdateOptions,
    ReplayOptions,
    ExplorationOptions,
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(
    RunOptions,
    EnvironmentOptions,
    NetworkOptions,
    ModelOptions,
    DistributionOptions,
    TargetOptions,
    UpdateOptions,
    ReplayOptions,
    ExplorationOptions,
):
    """The resolved options of one agent."""

    @property
    def window(self) -> tuple[int, int]:
        """A replayed window's burn-in and trained steps. `n_step` more follow them."""
        return (self.burn_in, self.sequence_length) if self.recurrent else (0, 1)

    @property
    def window_length(self) -> int:
        return sum(self.window) + self.n_step


FIELDS = {field.name: field for field in dataclasses.fields(Options)}
