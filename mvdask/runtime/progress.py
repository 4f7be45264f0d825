"""Progress bars, the same on local cores, on a cluster and in a notebook."""

import sys

from tqdm import tqdm

from mvdask.runtime.settings import current


def progress_bar(title: str | None, total: int | None, unit: str = "task") -> tqdm:
    """A bar that stays hidden without a title. Unless asked for, it also hides for quick work."""
    asked = current().progress
    shown = (sys.stderr.isatty() or "ipykernel" in sys.modules) if asked is None else asked
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        disable=not (shown and title),
        delay=0 if asked else 1,
        leave=False,
    )
