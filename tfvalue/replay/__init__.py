"""Replay buffers: TF-Agents ReplayBuffers that XLA can compile."""

from tfvalue.replay.prioritized import PrioritizedReplay
from tfvalue.replay.uniform import SampleInfo, UniformReplay

__all__ = ["PrioritizedReplay", "SampleInfo", "UniformReplay"]
