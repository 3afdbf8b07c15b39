"""Distortion risk measures (Dabney et al. 2018, arXiv 1806.06923, section 3.1)."""

import tensorflow as tf

from tfvalue.values import parse_risk


def distort(taus: tf.Tensor, risk: str) -> tf.Tensor:
    """Moves uniform quantile levels to those that the measure averages over."""
    measure, parameter = parse_risk(risk)
    if measure == "cvar":
        return parameter * taus
    if measure == "wang":
        return 0.5 * tf.math.erfc(-(tf.math.ndtri(taus) + parameter) / 2**0.5)
    if measure == "cpw":
        return taus**parameter / (taus**parameter + (1 - taus) ** parameter) ** (1 / parameter)
    if measure == "power":
        exponent = 1 / (1 + abs(parameter))
        return taus**exponent if parameter >= 0 else 1 - (1 - taus) ** exponent
    return taus
