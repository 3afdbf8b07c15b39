"""The TFAgent and its TFPolicies."""

from tfvalue.agents.agent import ValueAgent, create_agent, create_network
from tfvalue.agents.policies import CollectPolicy, GreedyPolicy

__all__ = ["CollectPolicy", "GreedyPolicy", "ValueAgent", "create_agent", "create_network"]
