"""The one update that every agent makes."""

from tfvalue.learner.learner import Learner, Report

__all__ = ["Learner", "Report"]
