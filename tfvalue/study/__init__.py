"""Environments x agents x option values x seeds, on this machine or a Dask cluster."""

from tfvalue.study.runner import StudyResult, run_study

__all__ = ["StudyResult", "run_study"]
