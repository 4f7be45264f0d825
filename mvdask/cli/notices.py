"""Name the subjects whose results need a second look."""

import sys
from collections.abc import Collection

from mvdask.errors import counted, some


def flag_subjects(ids: Collection[object], what: str, details: str) -> None:
    """Print their count and the first few, if there are any. `details` says where all are listed."""
    if len(ids):
        print(f"warning: {counted(len(ids), 'subject')} {what}: {some(ids)}. See {details}.", file=sys.stderr)
