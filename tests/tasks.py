"""Tiny Gymnasium environments whose right answers are known."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces


def box(size, low=-np.inf, high=np.inf):
    return spaces.Box(low, high, (size,), np.float32)


def vector(*values):
    return np.array(values, np.float32)


class Task(gymnasium.Env):
    """Lasts `length` steps, and then sets the flags that `end` names.

    `end` is "terminated", "truncated" or "both". Subclasses give `observe` and `reward`.
    """

    observation_space = box(1)

    def __init__(self, length=1, end="terminated", actions=2):
        self.length, self.end = length, end
        self.action_space = spaces.Discrete(actions) if isinstance(actions, int) else actions
        self.episode, self.time = -1, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        self.time = 0
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        assert self.time < self.length, "stepped after the end"
        reward = float(self.reward(action))
        self.time += 1
        over = self.time == self.length
        flags = over and self.end != "truncated", over and self.end != "terminated"
        return self.observe(), reward, *flags, self.info()

    def begin(self):
        pass

    def observe(self):
        return vector(1)

    def reward(self, action):
        return 1

    def info(self):
        return {}


class Counter(Task):
    """Observes 100 x episode + step, so that any leak across episodes shows.

    Each step pays 1, or `rewards[episode]`; the last of those holds from then on.
    """

    def __init__(self, length=3, end="truncated", actions=2, rewards=(1,)):
        super().__init__(length, end, actions)
        self.rewards = rewards

    def observe(self):
        return vector(100 * self.episode + self.time)

    def reward(self, action):
        return self.rewards[min(self.episode, len(self.rewards) - 1)]


class Constant(Task):
    """One observation, reward 1. At gamma 0.9, Q is 10 if truncated and 3.57 if terminated."""

    def __init__(self, length=5, end="truncated", actions=2):
        super().__init__(length, end, actions)


class Bandit(Task):
    """One step. Each arm pays one of its outcomes, all equally likely.

    By default arm 1 has the better mean and arm 0 the better worst case.
    """

    def __init__(self, arms=((1,), (0, 10)), start=0):
        super().__init__(actions=spaces.Discrete(len(arms), start=start))
        self.arms = arms

    def reward(self, action):
        outcomes = self.arms[action - self.action_space.start]
        return outcomes[self.np_random.integers(len(outcomes))]


class LongShot(Bandit):
    """Arm 0 pays 1. Arm 1 pays 10 one time in five: its mean is 2 and its median 0."""

    def __init__(self):
        super().__init__(((1,), (0, 0, 0, 0, 10)))


class Cue(Task):
    """Shows a cue at first. `delay` steps later, the matching action pays 1 and the other -1.

    Observes (cue or 0, whether it is time to answer). Memory scores 1; no memory scores 0.
    """

    observation_space = box(2, -1, 1)

    def __init__(self, delay=8):
        super().__init__(length=delay + 1)

    def begin(self):
        self.cue = int(self.np_random.integers(2))

    def observe(self):
        return vector((2 * self.cue - 1) * (self.time == 0), self.time == self.length - 1)

    def reward(self, action):
        return (1 if action == self.cue else -1) * (self.time == self.length - 1)


class Quadratic(Task):
    """One step that pays -d' C d, where d is the action's offset from `best` in half-ranges."""

    def __init__(self, low=(0, -5), high=(1, 20), best=(0.8, 2), curvature=None):
        super().__init__(actions=spaces.Box(vector(*low), vector(*high)))
        self.best = np.array(best)
        self.curvature = np.eye(len(best)) if curvature is None else np.array(curvature)

    def reward(self, action):
        offset = 2 * (action - self.best) / (self.action_space.high - self.action_space.low)
        return -offset @ self.curvature @ offset


class Masked(Task):
    """Two steps. The first pays 0. In the second, action 0 pays 1 and action 1 pays 0.

    Action 2 is then illegal: it would pay 100, and raises if `strict`. So at gamma 0.9 the first
    state is worth 0.9. The mask is in the "info" or the "observation".
    """

    def __init__(self, where="info", key="action_mask", strict=True):
        super().__init__(length=2, actions=3)
        self.where, self.key, self.strict = where, key, strict
        if where == "observation":
            self.observation_space = spaces.Dict({"state": box(1), key: spaces.MultiBinary(3)})

    def mask(self):
        return np.array([[1, 1, 1], [1, 1, 0], [0, 0, 0]][self.time], np.int8)

    def observe(self):
        state = vector(self.time)
        return {"state": state, self.key: self.mask()} if self.where == "observation" else state

    def info(self):
        return {self.key: self.mask()} if self.where == "info" else {}

    def reward(self, action):
        assert self.mask()[action] or not self.strict, f"action {action} is illegal"
        return (1, 0, 100)[action] * self.time


class Chain(Task):
    """`size` states in a row, observed as Discrete. Action 1 moves right and action 0 left.

    Leaving on the right pays 1 and terminates, so Q*(s, right) = gamma ** (size - 1 - s).
    """

    def __init__(self, size=4, length=20):
        super().__init__(length, "truncated")
        self.size, self.observation_space = size, spaces.Discrete(size)

    def begin(self):
        self.position = int(self.np_random.integers(self.size))

    def observe(self):
        return min(self.position, self.size - 1)

    def reward(self, action):
        self.position = max(0, self.position + (1 if action else -1))
        return self.position == self.size

    def step(self, action):
        observation, reward, _, truncated, info = super().step(action)
        return observation, reward, self.position == self.size, truncated, info

    def optimal_q(self, gamma):
        right = gamma ** np.arange(self.size - 1.0, -1, -1)
        return np.stack([gamma * right[np.maximum(np.arange(self.size) - 1, 0)], right], axis=1)


class AnySpaces(Task):
    """Random observations from any space. Raises on an action outside its action space."""

    def __init__(self, observation_space, action_space=2, length=5):
        super().__init__(length, "terminated", action_space)
        self.observation_space = copy.deepcopy(observation_space)

    def begin(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))

    def observe(self):
        return self.observation_space.sample()


class Faulty(gymnasium.Wrapper):
    """Goes wrong once, at its step number `at`. The fault is an exception or a name below."""

    def __init__(self, env=None, fault="nan observation", at=3):
        super().__init__(Constant() if env is None else env)
        self.fault, self.at, self.steps = fault, at, 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.steps += 1
        if self.steps != self.at:
            return observation, reward, *rest
        if isinstance(self.fault, BaseException):
            raise self.fault
        return {
            "nan observation": (observation * np.nan, reward, *rest),
            "nan reward": (observation, np.nan, *rest),
            "infinite reward": (observation, np.inf, *rest),
            "shape": (np.append(observation, 0), reward, *rest),
            "four values": (observation, reward, False, {}),
        }[self.fault]


class Scaled(gymnasium.Wrapper):
    """The same task in other units."""

    def __init__(self, env, observations=1.0, rewards=1.0):
        super().__init__(env)
        self.observations, self.rewards = np.float32(observations), rewards
        self.observation_space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)

    def reset(self, **kwargs):
        observation, info = self.env.reset(**kwargs)
        return observation * self.observations, info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation * self.observations, reward * self.rewards, *rest


def hidden_velocity_cartpole():
    """CartPole that shows only the cart's position and the pole's angle."""
    return gymnasium.wrappers.TransformObservation(
        gymnasium.make("CartPole-v1"), lambda observation: observation[::2], box(2)
    )
