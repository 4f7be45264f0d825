"""The order in which people expect names: "site2" comes before "site10"."""

from collections.abc import Iterable
from typing import TypeVar

from natsort import natsort_keygen, ns

Item = TypeVar("Item")
_key = natsort_keygen(key=str, alg=ns.IGNORECASE)


def natural_key(name: object) -> tuple[object, ...]:
    """The `key` of `sorted`. Levels that are numbers, such as -1 or 0.25, sort by value, before any text."""
    text = str(name)
    is_number = text.removeprefix("-").replace(".", "", 1).isdecimal()
    return (0, float(text), text) if is_number else (1, _key(text), text)


def natural_sorted(names: Iterable[Item]) -> list[Item]:
    return sorted(names, key=natural_key)
