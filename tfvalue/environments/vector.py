"""A Gymnasium vector environment, in any autoreset mode, as copies."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import iterate

from tfvalue.environments.copies import Copies, Resets, Result, fill_idle, info_keys
from tfvalue.environments.failures import Fault
from tfvalue.environments.spaces import action_converter, action_spec


class VectorCopies(Copies):
    """A vector environment cannot step only some copies.

    So a copy that should sit a step out takes a throwaway one, and is reset afterwards.
    """

    def __init__(self, env: Any, mask_key: str | None) -> None:
        self._env, self.count, self._mask_key = env, env.num_envs, mask_key
        # Gymnasium 1.3 shares `metadata` between vector environments, so the attribute comes first.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._is_stock = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        # Wrappers and other implementations may take a partial reset for a whole one, so they
        # are asked for one only where the mode leaves no other way.
        self.independent = self._mode != AutoresetMode.NEXT_STEP or type(env) is AsyncVectorEnv
        self._latest: dict[int, Result] = {}
        self._finished: list[int] = []

    def advance(self, actions: np.ndarray, resets: Resets, idle: Collection[int]) -> list[Result]:
        if len(resets) + len(idle) == self.count:
            results = self._reset({copy: resets.get(copy) for copy in range(self.count)})
        else:
            if self._mode == AutoresetMode.DISABLED and self._finished:
                self._reset(dict.fromkeys(self._finished))
            for copy in (*resets, *idle):
                actions[copy] = self._throwaway_action(copy)
            results = self._step(actions)
            if resets and self.independent:
                results |= self._reset(resets)
        return fill_idle({c: result for c, result in results.items() if c not in idle}, self.count)

    def _step(self, actions: np.ndarray) -> dict[int, Result]:
        observations, rewards, terminated, truncated, infos = self._env.step(actions)
        self._latest = {
            copy: (each, rewards[copy], terminated[copy], truncated[copy], self._info(infos, copy))
            for copy, each in enumerate(iterate(self._env.observation_space, observations))
        }
        self._finished = np.flatnonzero(np.logical_or(terminated, truncated)).tolist()
        results = dict(self._latest)
        if self._mode == AutoresetMode.SAME_STEP:
            for copy in self._finished:
                info = self._info(infos.get("final_info", {}), copy)
                results[copy] = (infos["final_obs"][copy], *results[copy][1:4], info)
        return results

    def _reset(self, resets: Resets) -> dict[int, Result]:
        seeds = [resets.get(copy) for copy in range(self.count)]
        # Only Gymnasium's own take a seed per copy. The others count up from one seed.
        seed = seeds if self._is_stock else next((s for s in seeds if s is not None), None)
        if len(resets) == self.count:
            batch, infos = self._env.reset(seed=seed)
        else:
            mask = np.isin(np.arange(self.count), list(resets))
            batch, infos = self._env.reset(seed=seed, options={"reset_mask": mask})
        for copy, observation in enumerate(iterate(self._env.observation_space, batch)):
            if copy in resets:
                self._latest[copy] = (observation, 0.0, False, False, self._info(infos, copy))
            elif not self._is_stock and not data_equivalence(observation, self._latest[copy][0]):
                raise Fault("ignored reset's 'reset_mask'; honour it, or use next-step autoreset")
        self._finished = [copy for copy in self._finished if copy not in resets]
        return {copy: self._latest[copy] for copy in resets}

    def _info(self, infos: Mapping, copy: int) -> dict:
        return {
            key: infos[key][copy]
            for key in info_keys(self._mask_key)
            if key in infos and (f"_{key}" not in infos or infos[f"_{key}"][copy])
        }

    def _throwaway_action(self, copy: int) -> np.ndarray:
        """The first legal action, or the continuous action nearest to zero."""
        space = self._env.single_action_space
        spec = action_spec(space)
        action = np.zeros(spec.shape, spec.dtype.as_numpy_dtype)
        if not isinstance(space, spaces.Box):
            observation, *_, info = self._latest[copy]
            holder = {**info, **observation} if isinstance(observation, dict) else info
            sizes = np.full(spec.shape, spec.maximum - spec.minimum + 1).ravel()
            offsets = np.unravel_index(np.argmax(holder.get(self._mask_key, 1)), sizes)
            action = spec.minimum + np.reshape(offsets, spec.shape)
        return action_converter(space)(np.array([action]))[0]
