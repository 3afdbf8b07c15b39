"""Turns whatever goes wrong in an environment into one line."""

from tfvalue.errors import EnvironmentFailure


class Fault(Exception):
    """Something that an environment did, worded to follow "it"."""


def explain(error: Exception, when: str) -> EnvironmentFailure:
    cause = str(error) if isinstance(error, Fault) else f"raised {type(error).__name__}: {error}"
    # Whoever unpacks the step first complains: a wrapper, a vector environment or we.
    if "(expected 5, got 4)" in cause:
        cause = (
            "returned four values from step(), as the old Gym did; "
            "return (observation, reward, terminated, truncated, info)"
        )
    return EnvironmentFailure(f"The environment failed {when}: it {' '.join(cause.split())}")
