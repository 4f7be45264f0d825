"""Errors whose message is meant for the user. The CLI prints them without a traceback."""

from collections.abc import Iterable
from itertools import islice


class MvdaskError(Exception):
    """Base of every error that names its cause and the way out.

    Examples
    --------
    >>> try:
    ...     cohort = mvdask.open_cohort("cohort.zarr")
    ... except mvdask.MvdaskError as error:
    ...     print(error)
    """


class InputError(MvdaskError, ValueError):
    """The data or the settings cannot be used as given."""


class StoreError(MvdaskError, OSError):
    """Something stored is missing or damaged, or cannot be written."""


class ConvergenceError(MvdaskError, RuntimeError):
    """A solver did not reach the optimum."""


def is_s3_error(error: BaseException) -> bool:
    """S3's errors for absent credentials and dead endpoints are not OSErrors."""
    return type(error).__module__.startswith("botocore")


def some(items: Iterable[object], limit: int = 5) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(str(item)) for item in islice(items, limit + 1)]
    if len(quoted) > limit:
        quoted[limit] = "..."
    return ", ".join(quoted)


def counted(count: int, noun: str) -> str:
    """Such as "1 view" or "1,200 subjects"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
