"""The run folder: its manifest, checkpoints and logs. Importable without TensorFlow."""

from tfvalue.runs.folder import RunFolder

__all__ = ["RunFolder"]
