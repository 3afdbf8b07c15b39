"""Options that cannot work together, or with the action space, each refused by name."""

from tfvalue.errors import UsageError, suggestion
from tfvalue.heads import HEADS
from tfvalue.options import Options


def check_pairings(options: Options, continuous: bool) -> None:
    if options.head not in HEADS:
        raise UsageError(f"Unknown head {options.head!r}.{suggestion(options.head, HEADS)}")
    head, name = HEADS[options.head], options.head
    if head.continuous and not continuous:
        raise UsageError(f"{name} needs continuous (Box) actions, but these are discrete. Try dqn.")
    if continuous and not head.continuous:
        raise UsageError(f"The {name} head needs discrete actions, but these are a Box. Try naf.")
    for switch, reason in head.refused.items():
        if getattr(options, switch):
            raise UsageError(f"{switch} does not apply to {name}: {reason}. Turn it off.")
    if options.advantage_learning and name != "q":
        raise UsageError(f"advantage_learning needs the q head, and this is {name}. Set it to 0.")
    if options.risk != "neutral" and not head.distributional:
        raise UsageError(
            f"risk needs a return distribution, and the {name} head has only its mean. Try iqn."
        )
    if options.risk != "neutral" and options.munchausen:
        raise UsageError(
            "risk and munchausen both decide the next action, in different ways. Choose one."
        )
    if options.loss not in (None, *head.allowed_losses):
        raise UsageError(
            f"The {name} head cannot use loss={options.loss!r}. "
            f"Choose from {', '.join(head.allowed_losses)}."
        )
    if options.loss == "huber" and not options.huber_threshold and not head.distributional:
        raise UsageError("huber_threshold=0 makes this loss zero everywhere. Raise it.")
    if None not in (options.value_min, options.value_max) and (
        options.value_min >= options.value_max  # type: ignore[operator]
    ):
        raise UsageError("value_min must be below value_max.")
    if options.reward_scale is None and (options.value_min, options.value_max) != (None, None):
        raise UsageError("A fixed value_min or value_max needs a fixed reward_scale, like 1.")
    if options.recurrent and options.burn_in and options.sequence_length == 1:
        raise UsageError(
            "With a burn_in, sequence_length=1 never trains on one step of every episode. Raise it."
        )
    _check_models(options)


def _check_models(options: Options) -> None:
    if options.model is None and (options.model_layer or options.model_role):
        raise UsageError("model_layer and model_role describe `model`, which is not set.")
    in_streams = [switch for switch in ("dueling", "noisy") if getattr(options, switch)]
    if options.head_model is not None and in_streams:
        raise UsageError(f"head_model replaces the layers that {in_streams[0]} is built from.")
    needs_features = (options.head != "q", options.recurrent, options.head_model, *in_streams)
    if options.model_role == "q_network" and any((*needs_features, options.preference)):
        raise UsageError(
            "A whole Q-network leaves no features for this agent's head. Use model_role='torso'."
        )
