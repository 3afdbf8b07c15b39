"""How collected actions depart from the greedy ones."""

from collections.abc import Callable

from tfvalue.errors import UsageError
from tfvalue.exploration.base import Choice, Explorer
from tfvalue.exploration.continuous import GaussianNoise, OrnsteinUhlenbeckNoise
from tfvalue.exploration.discrete import Boltzmann, EpsilonGreedy, UpperConfidenceBound
from tfvalue.options import Options
from tfvalue.spaces import Actions

_Explorers = dict[str, Callable[[int, Options], Explorer]]
DISCRETE: _Explorers = {
    "epsilon": EpsilonGreedy,
    "ucb": UpperConfidenceBound,
    "boltzmann": Boltzmann,
}
CONTINUOUS: _Explorers = {"ou": OrnsteinUhlenbeckNoise, "gaussian": GaussianNoise}


def make_explorer(actions: Actions, options: Options) -> Explorer:
    name = options.explorer
    if isinstance(name, Explorer):
        return name
    fitting = CONTINUOUS if actions.continuous else DISCRETE
    if name not in fitting:
        raise UsageError(
            f"explorer {name!r} does not suit these actions. "
            f"Choose from {', '.join(fitting)}, or pass a tfvalue.Explorer."
        )
    if options.preference and name != "epsilon":
        raise UsageError(f"preference guides epsilon's random actions, and {name} takes none.")
    return fitting[name](actions.size, options)


__all__ = ["Choice", "Explorer", "make_explorer"]
