"""The one module that imports TF-Agents."""

import importlib.util
import warnings

from tfvalue import quiet
from tfvalue.errors import TfvalueError


class TFAgentsMissing(TfvalueError, ImportError):
    """pip cannot meet TF-Agents' pins, so it is not among the dependencies."""


if importlib.util.find_spec("tf_agents") is None:
    raise TFAgentsMissing(
        "TF-Agents is not installed. Run: pip install --no-deps tf-agents==0.19.0"
    )

quiet.import_tensorflow()

with (
    quiet.muted_stderr(),
    quiet.paused_garbage_collection(),
    warnings.catch_warnings(),  # the old gym turns DeprecationWarnings on for everyone
):
    import tensorflow_probability as tfp
    from tf_agents.agents.tf_agent import LossInfo, TFAgent
    from tf_agents.drivers.driver import Driver
    from tf_agents.environments.batched_py_environment import BatchedPyEnvironment
    from tf_agents.environments.py_environment import PyEnvironment
    from tf_agents.environments.tf_environment import TFEnvironment
    from tf_agents.environments.tf_py_environment import TFPyEnvironment
    from tf_agents.policies.policy_saver import PolicySaver
    from tf_agents.policies.tf_policy import TFPolicy
    from tf_agents.replay_buffers.replay_buffer import ReplayBuffer
    from tf_agents.specs import BoundedTensorSpec, tensor_spec
    from tf_agents.trajectories import PolicyStep, StepType, TimeStep, Trajectory, from_transition
    from tf_agents.trajectories.time_step import time_step_spec

__all__ = [
    "BatchedPyEnvironment",
    "BoundedTensorSpec",
    "Driver",
    "LossInfo",
    "PolicySaver",
    "PolicyStep",
    "PyEnvironment",
    "ReplayBuffer",
    "StepType",
    "TFAgent",
    "TFEnvironment",
    "TFPolicy",
    "TFPyEnvironment",
    "TimeStep",
    "Trajectory",
    "from_transition",
    "tensor_spec",
    "tfp",
    "time_step_spec",
]
