"""Learning curves and return distributions. Importing this does not import TensorFlow."""

from tfvalue.plots.distributions import plot_distribution
from tfvalue.plots.learning import plot

__all__ = ["plot", "plot_distribution"]
