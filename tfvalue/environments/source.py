"""Whatever the user gave as an environment, and how to get copies of it."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfvalue import recipes
from tfvalue.environments import atari, ids, spaces
from tfvalue.environments.adapters import BatchAdapter, SingleAdapter
from tfvalue.environments.batch import Batch
from tfvalue.environments.cloning import clone
from tfvalue.environments.copies import Copies, ParallelCopies, SerialCopies
from tfvalue.environments.environment import Environment, GraphEnvironment, HostEnvironment
from tfvalue.environments.failures import explain
from tfvalue.environments.observations import mask_name
from tfvalue.environments.processes import in_processes
from tfvalue.environments.vector import VectorCopies
from tfvalue.errors import UsageError
from tfvalue.options import EnvironmentOptions, Options
from tfvalue.tfagents import BatchedPyEnvironment, PyEnvironment, TFEnvironment, TFPyEnvironment
from tfvalue.values import check_options

NO_BOX2D = (
    "Box2D is not installed. Use `uv run --extra box2d`, or run `pip install box2d` "
    "(on Python 3.14, `pip install swig && pip install --no-build-isolation box2d-py`)."
)


class Source:
    """A Gymnasium id, a function that makes an environment, or an environment.

    Attributes:
        fixed_num_envs: How many copies there are, or None if any number can be made.
        step_limit: The environment's own time limit, where it can be seen.
        observation_spec: One observation, before frame stacking and masks from `info`.
    """

    def __init__(self, env: Any, env_kwargs: dict | None = None) -> None:
        self.id = env if isinstance(env, str) else None
        self.atari: str | None = None
        self.step_limit: int | None = None
        self._make: Callable[..., Any] | None = None
        if self.id is not None:
            found = ids.look_up(self.id, env_kwargs or {})
            self._make, self.atari, self.step_limit = found.make, found.atari, found.step_limit
        elif callable(env):
            self._make = functools.partial(env, **(env_kwargs or {}))
        elif env_kwargs:
            raise UsageError("env_kwargs needs an id or a function; this environment is made.")

        # Those made to be looked at are used by the first `open`.
        self._made = [self._build() if self._make else env]
        parts = _parts(self._made[0])
        if self._make and self.id is None:
            second = self._build()
            if _core(_parts(second)[0]) is _core(parts[0]):
                self._make = None  # As in `lambda: env`: there is only the one.
            else:
                self._made.append(second)

        first = parts[0]
        is_vector = isinstance(first, VectorEnv)
        count = first.num_envs if is_vector else len(parts)
        is_batched = is_vector or _core(first) is not _core(self._made[0])
        self._is_graph = isinstance(_core(first), TFEnvironment)
        self._is_adapted = isinstance(first, SingleAdapter)
        self._steps_per_seed = atari.STEPS_PER_SEED if hasattr(_core(first), "ale") else 0
        self.fixed_num_envs = count if is_batched or not self._make else None
        limits = [limit for part in parts for limit in _step_limits(part)]
        self.step_limit = max(limits) if all(limits) else self.step_limit
        self.name = self.id.rpartition(":")[2] if self.id else _name(first)
        prefix = "single_" if is_vector else ""
        self.observation_space = _space(first, f"{prefix}observation_space")
        self.action_space = _space(first, f"{prefix}action_space")
        self.observation_spec = spaces.observation_spec(self.observation_space)
        self.action_spec = spaces.action_spec(self.action_space)
        self._convert = spaces.action_converter(self.action_space)

    def to_user_action(self, action: Any) -> Any:
        """One action of `action_spec`, as the environment's own action space holds it."""
        converted = self._convert(np.asarray(action)[None])[0, ...]
        is_discrete = isinstance(self.action_space, gymnasium.spaces.Discrete)
        return int(converted) if is_discrete else converted

    def open(self, options: EnvironmentOptions, seed: int) -> Environment:
        """The environment to train on, already reset. `fixed_num_envs` outranks `num_envs`."""
        if self._is_graph:
            return GraphEnvironment(BatchAdapter(self._take()), options, seed)
        copies = self._copies(options, options.num_envs)
        try:
            both_spaces = self.observation_space, self.action_space
            return HostEnvironment(Batch(copies, *both_spaces, options, seed, self._steps_per_seed))
        except BaseException:
            copies.close()
            raise

    @contextlib.contextmanager
    def spare_copies(
        self,
        options: EnvironmentOptions,
        count: int,
        training_env: Environment | None = None,
        render: bool = False,
    ) -> Iterator[Copies]:
        """Copies to play on without disturbing training: `count`, where that can be chosen."""
        clones = None if self._make else clone(_parts(self._made[0]))
        if render:
            with contextlib.closing(self._rendering_copy(clones)) as copies:
                yield copies
        elif clones:
            yield self._together(clones, options)
        elif training_env is not None and not self._make:
            with training_env.lend() as copies:
                yield copies
        else:
            with contextlib.closing(self._copies(options, count)) as copies:
                yield copies

    def _copies(self, options: EnvironmentOptions, count: int) -> Copies:
        if options.subprocesses:
            return self._in_processes(options, count)
        made = [self._take() for _ in range(1 if self.fixed_num_envs else count)]
        copies = self._together([part for each in made for part in _parts(each)], options)
        if self._make:
            copies.owned = [each for each in made if hasattr(each, "close")]
        return copies

    def _together(self, parts: Sequence[Any], options: EnvironmentOptions) -> Copies:
        if isinstance(parts[0], VectorEnv):
            return VectorCopies(parts[0], mask_name(options))
        if len({id(_core(part)) for part in parts}) < len(parts):
            raise UsageError("Two copies are the same object; make a new environment for each.")
        return ParallelCopies(parts) if self.atari == "pixels" else SerialCopies(parts)

    def _in_processes(self, options: EnvironmentOptions, count: int) -> Copies:
        if self.atari == "pixels":
            raise UsageError("Atari from pixels already steps in threads; turn subprocesses off.")
        if self._make is None or self.fixed_num_envs:
            raise UsageError("subprocesses needs an id, or a function that makes one new copy.")
        while self._made:
            self._made.pop().close()
        adapted = functools.partial(SingleAdapter.around, self._make)
        return in_processes(adapted if self._is_adapted else self._make, count, mask_name(options))

    def _rendering_copy(self, clones: list[Any] | None) -> Copies:
        if self.id is not None:
            made = self._build(render_mode="rgb_array")
        elif self._make:
            made = self._build()
        elif clones:
            made = clones[0]
        else:
            raise UsageError("Recording needs a copy; pass a function that makes the environment.")
        env = _parts(made)[0]
        if isinstance(env, VectorEnv):
            raise UsageError("A vector environment cannot be recorded; pass a single one.")
        if env.render_mode != "rgb_array":
            if "rgb_array" not in env.metadata.get("render_modes", ()):
                raise UsageError(f"{self.name} cannot be recorded: it has no 'rgb_array' mode.")
            env.unwrapped.render_mode = "rgb_array"
        copies = self._together([env], EnvironmentOptions())
        copies.owned = [made] if self._make else []
        return copies

    def _take(self) -> Any:
        if self._make is None:
            return self._made[0]
        return self._made.pop(0) if self._made else self._build()

    def _build(self, **extra_kwargs: Any) -> Any:
        assert self._make is not None
        try:
            with warnings.catch_warnings(action="ignore" if self.id else None):
                return self._make(**extra_kwargs)
        except (gymnasium.error.DependencyNotInstalled, ImportError, TypeError) as error:
            text = " ".join(str(error).split())
            if "gymnasium[box2d]" in text:  # its advice fails under uv, and on Python 3.14
                text = NO_BOX2D
            raise UsageError(f"Cannot make {self.id or 'the environment'}: {text}") from error
        except Exception as error:
            raise explain(error, "while being made") from error


def make_environment(env: Any, **options: Any) -> Environment:
    """A batched TFEnvironment for your own TF-Agents loop. Its `pyenv` is a PyEnvironment.

    Takes the environment options and `seed`. There is one copy unless `num_envs` says more.
    """
    options = check_options(options)
    for name in options.keys() - {"seed", *vars(EnvironmentOptions())}:
        raise UsageError(f"{name} is not an option of the environment; give it to the agent.")
    source = Source(env, options.get("env_kwargs"))
    defaults = recipes.ATARI[source.atari] if source.atari else {}
    options = {**defaults, "num_envs": source.fixed_num_envs or 1, **options}
    resolved = Options(**options)
    if source.fixed_num_envs not in (None, resolved.num_envs):
        raise UsageError(
            f"num_envs must be {source.fixed_num_envs} for this environment; "
            "pass a function that makes one copy to choose the number."
        )
    return source.open(resolved, resolved.seed)


def _parts(env: Any) -> list[Any]:
    """Single environments that can be stepped separately, or else one vector environment."""
    if isinstance(env, TFPyEnvironment | HostEnvironment):
        return _parts(env.pyenv)
    if type(env) in (SyncVectorEnv, BatchedPyEnvironment):
        return [part for each in env.envs for part in _parts(each)]
    if isinstance(env, PyEnvironment | TFEnvironment):
        return [BatchAdapter(env) if env.batched else SingleAdapter(env)]
    if isinstance(env, gymnasium.Env | VectorEnv | atari.PixelGame):
        return [env]
    raise UsageError(
        f"A {type(env).__name__} is not an environment; pass a Gymnasium id, a gymnasium.Env "
        "(not the old gym.Env), a vector or TF-Agents environment, or a function that makes one."
    )


def _core(env: Any) -> Any:
    """The object beneath wrappers and our adapters."""
    if isinstance(env, SingleAdapter | BatchAdapter):
        return env.env
    return env if isinstance(env, PyEnvironment | TFEnvironment) else env.unwrapped


def _space(env: Any, name: str) -> Any:
    if not hasattr(env, name):
        raise UsageError(f"The environment has no {name}; set one in its __init__.")
    return getattr(env, name)


def _step_limits(env: Any) -> Sequence[Any]:
    """Each copy's time limit, or None."""
    core, name = env.unwrapped, "_max_episode_steps"
    if isinstance(core, SyncVectorEnv | AsyncVectorEnv):
        return core.get_attr(name) if all(core.call("has_wrapper_attr", name)) else [None]
    if isinstance(env, gymnasium.Wrapper) and env.has_wrapper_attr(name):
        return [env.get_wrapper_attr(name)]
    return [core.spec and core.spec.max_episode_steps]


def _name(env: Any) -> str:
    spec = env.unwrapped.spec
    return spec.id if spec else type(_core(env)).__name__
