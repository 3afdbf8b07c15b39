"""The failures that tfvalue explains. The command prints each as one line."""

import difflib
import textwrap
from collections.abc import Iterable


class TfvalueError(Exception):
    """A failure whose message names the cause and, where there is one, the fix."""


class UsageError(TfvalueError, ValueError):
    """An option, id, model or pairing that cannot work."""


class EnvironmentFailure(TfvalueError, RuntimeError):
    """The environment raised, or returned something that its spaces rule out."""


class DivergenceError(TfvalueError, FloatingPointError):
    """The loss or the weights stopped being finite."""


class RunError(TfvalueError, RuntimeError):
    """A run folder is missing, taken, damaged, too new or not writable."""


class ExportError(TfvalueError, RuntimeError):
    """An export is impossible, or disagrees with the live agent."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns " Did you mean 'x'?" for the closest known name, or nothing."""
    by_lowercase = {name.lower(): name for name in known}
    closest = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[closest[0]]!r}?" if closest else ""


def first_line(error: BaseException) -> str:
    """The start of another library's message, as a sentence short enough to quote."""
    # Keras puts a layer's own message in bold, inside a report on the call.
    text = str(error).rpartition("\x1b[1m")[2].partition("\x1b[0m")[0]
    line = text.strip().partition("\n")[0] or type(error).__name__
    return textwrap.shorten(line, 240, placeholder=" ..").removesuffix(".") + "."
