"""The greedy policy out, in five formats. An export is kept only if it agrees with the agent.

Importing this does not import TensorFlow.
"""

import contextlib
import io
import logging
import os
import pkgutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfvalue import quiet
from tfvalue.errors import ExportError, TfvalueError, first_line
from tfvalue.export import replacing
from tfvalue.export.formats import FORMATS, choose_format

if TYPE_CHECKING:
    from tfvalue.agents import ValueAgent
    from tfvalue.export.interface import Writer

__all__ = ["FORMATS", "choose_format", "export"]


def export(
    agent: "ValueAgent",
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
    from tfvalue.export.checks import check

    target = Path(target).expanduser()
    chosen = choose_format(target, format)
    writer: Writer = pkgutil.resolve_name(chosen.writer)(agent.network)
    heading = f"tfvalue {chosen.name} export"
    text = "\n\n".join(filter(None, [heading, writer.describe(), description])) + "\n"
    with replacing.staged(target, heading, is_folder=not chosen.suffix) as staging:
        try:
            with _silence():
                writer.write(staging, text)
                check(writer.open(staging), writer.interface, observations)
        except (TfvalueError, OSError):
            raise
        except Exception as error:  # converters and runtimes raise all kinds
            raise ExportError(
                f"This agent's model does not work in the {chosen.name} format: "
                f"{first_line(error)} {writer.advice}"
            ) from error
    return target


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
