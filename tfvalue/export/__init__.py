"""The greedy policy out, in five formats. An export is kept only if it agrees with the agent."""

import contextlib
import io
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfvalue import quiet
from tfvalue.agents import ValueAgent
from tfvalue.errors import ExportError, TfvalueError, UsageError, first_line, suggestion
from tfvalue.export import replacing
from tfvalue.export.checks import check
from tfvalue.export.files import KerasFile, LiteRT, Onnx
from tfvalue.export.folders import SavedModel, SavedPolicy
from tfvalue.export.interface import Format

FORMATS: dict[str, type[Format]] = {
    kind.name: kind for kind in (SavedModel, KerasFile, LiteRT, Onnx, SavedPolicy)
}


def export(
    agent: ValueAgent,
    target: str | os.PathLike,
    format: str | None,
    observations: Any,
    description: str = "",
) -> Path:
    """Writes the agent's greedy policy to `target`, and returns that path.

    Args:
        format: A key of FORMATS; None follows the target's suffix.
        observations: A batch of real observations, on which the export must act as the agent does.
        description: What else a user must know of the input. It is kept inside the export.
    """
    target = Path(target).expanduser()
    writer = choose_format(target, format)(agent.network)
    heading = f"tfvalue {writer.name} export"
    text = "\n\n".join(filter(None, [heading, writer.describe(), description])) + "\n"
    with replacing.staged(target, heading, writer.is_folder) as staging:
        try:
            with _silence():
                writer.write(staging, text)
                check(writer.open(staging), writer.interface, observations)
        except (TfvalueError, OSError):
            raise
        except Exception as error:  # converters and runtimes raise all kinds
            raise ExportError(
                f"This agent's model does not work in the {writer.name} format: "
                f"{first_line(error)} {writer.advice}"
            ) from error
    return target


def choose_format(target: Path, name: str | None) -> type[Format]:
    by_suffix = {kind.suffix: kind for kind in FORMATS.values() if not kind.is_folder}
    implied = by_suffix.get(target.suffix.lower())
    if name is None:
        if target.suffix.lower() in (".h5", ".hdf5"):
            raise UsageError("Policies are not exported as HDF5. End the name in .keras instead.")
        return implied or SavedModel
    if name not in FORMATS:
        hint = suggestion(name, FORMATS) or f" Choose from {', '.join(FORMATS)}."
        raise UsageError(f"Unknown format {name!r}.{hint}")
    if FORMATS[name] is KerasFile and target.suffix != ".keras":
        raise UsageError(f"Keras only reads files that end in .keras. Export to {target}.keras.")
    if implied not in (None, FORMATS[name]):
        raise UsageError(f"{target} is named like another format than {name}. Change either one.")
    return FORMATS[name]


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Converters print, warn and log; in a notebook, logs do not pass through standard error."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            quiet.muted_stderr(),
            contextlib.redirect_stdout(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logging.disable(disabled)
