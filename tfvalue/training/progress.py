"""The progress bar."""

import math
import sys
import time

from tqdm import tqdm

from tfvalue.runs.logs import Row


class Progress(tqdm):
    monitor_interval = 0  # no background thread

    def __init__(self, step: int, goal: int, shown: bool) -> None:
        is_live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._has_moved = False
        super().__init__(
            total=goal,
            initial=step,
            disable=not shown,
            mininterval=0.2 if is_live else 10,  # spare log files
            unit=" steps",
            unit_scale=True,
            bar_format="{percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt}{postfix}, "
            "{rate_noinv_fmt}, {remaining} left",
        )

    def show(self, step: int, row: Row) -> None:
        if not math.isnan(row.get("return", math.nan)):
            self.set_postfix_str(f"return {row['return']:.4g}", refresh=False)
        step = min(step, self.total)
        if not self._has_moved:  # the first steps include compiling, which would skew the time left
            self.n = self.initial = self.last_print_n = step
            self.start_t = self.last_print_t = time.time()
            self._has_moved = True
        self.update(step - self.n)
