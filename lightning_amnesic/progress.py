"""Progress bars, on standard error so that standard output holds results only."""

import sys
from typing import Any

from tqdm.auto import tqdm


def bar(title: str, total: float | None, unit: str, shown: bool = True) -> Any:
    # A log file gets a line now and then, not ten a second.
    interval = 0.2 if sys.stderr.isatty() else 15.0
    return tqdm(
        desc=title, total=total, unit=unit, disable=not shown, mininterval=interval, dynamic_ncols=True, smoothing=0.1
    )
