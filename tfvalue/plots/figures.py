"""The look that all charts share, and how they are saved and shown."""

import contextlib
import io
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import matplotlib
from matplotlib.figure import Figure

from tfvalue.errors import UsageError
from tfvalue.runs.files import saving

COLORS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a"),
    *("#8c564b", "#52606d", "#9aa81f", "#c2185b", "#00b8b0", "#111111"),
)
FORMATS = (".png", ".svg", ".pdf", ".jpg")
WIDTH = 8  # inches
PIXELS_PER_INCH = 100  # on a page; images hold twice that, for dense screens
STYLE: dict = {
    "text.parse_math": False,  # a $ in a user's name is a dollar sign
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.axisbelow": True,
    "axes.edgecolor": "#9aa5b1",
    "axes.grid": True,
    "axes.labelcolor": "#52606d",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 9.5,
    "grid.color": "#edf0f2",
    "legend.frameon": False,
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
}


class Chart(Figure):
    """A Figure that shows itself in a notebook. Pyplot does not know it, so cannot show it too."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        buffer = io.BytesIO()
        self._write(buffer, "png")
        return buffer.getvalue(), {"width": round(self.get_figwidth() * PIXELS_PER_INCH)}

    def saved(self, path: str | os.PathLike | None) -> "Chart":
        if path is not None:
            suffix = Path(path).suffix.lower()
            if suffix not in FORMATS:
                raise UsageError(f"Cannot save a plot as {path}; end it in {', '.join(FORMATS)}.")
            with saving(path) as file:
                self._write(file, suffix[1:])
        return self

    def _write(self, file: BinaryIO, format: str) -> None:
        self.savefig(file, format=format, dpi=2 * PIXELS_PER_INCH)


@contextlib.contextmanager
def new_chart(height: float, width: float = WIDTH) -> Iterator[Chart]:
    """Draw within the context: the style holds there, and the user's own is left alone."""
    with matplotlib.rc_context(STYLE):
        yield Chart(figsize=(width, height), layout="constrained")


def wrapped(label: str, width: int = 34) -> str:
    return textwrap.fill(label, width, max_lines=3, placeholder="…", break_on_hyphens=False)
