"""Which classes may be stored, and with which fields.

What users save has an explicit schema, so its class and attributes can be renamed without changing the file. A change
to a schema needs a new format version, and a migration from the last released one.
"""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import mvdask

FORMAT = 2
T = TypeVar("T", bound=type)
Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]


class SchemaError(ValueError):
    """A stored record is not one that this release knows."""


@dataclass(frozen=True)
class Schema:
    """One kind of record. Fields are named as in the file."""

    name: str
    cls: type
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()  # such as what an estimator has only once it is fitted
    attributes: Mapping[str, str] = field(default_factory=dict)  # for the fields whose attribute has another name
    from_format_1: Migration = dict

    def fields_of(self, record: object) -> Fields:
        values = vars(record)
        held = [name for name in self.optional if self._attribute(name) in values]
        return {name: values[self._attribute(name)] for name in (*self.required, *held)}

    def build(self, fields: Fields, version: int) -> object:
        """The record that was stored with these fields, in that format version."""
        if version == 1:
            fields = self.from_format_1(fields)
        lacking = set(self.required) - set(fields)
        unknown = set(fields) - {*self.required, *self.optional}
        if lacking or unknown:
            raise SchemaError(f"a {self.name} lacks the fields {sorted(lacking)} and has unknown {sorted(unknown)}")
        record: object = object.__new__(self.cls)
        vars(record).update({self._attribute(name): value for name, value in fields.items()})
        return record

    def _attribute(self, name: str) -> str:
        return self.attributes.get(name, name)


_BY_NAME: dict[str, Schema] = {}
_BY_CLASS: dict[type, Schema] = {}


def saved(
    name: str,
    required: str,
    optional: str = "",
    *,
    attributes: Mapping[str, str] | None = None,
    from_format_1: Migration = dict,
) -> Callable[[T], T]:
    """Declare how a class is stored in users' files. Attributes that it does not list are not stored.

    Parameters
    ----------
    name
        The record's name in the file.
    required, optional
        The names of its fields in the file, parted by spaces.
    attributes
        Field -> attribute, where the two differ.
    from_format_1
        Turns the fields that format 1 stored into today's. Records within them have been migrated already.
    """

    def declare(cls: T) -> T:
        schema = Schema(name, cls, tuple(required.split()), tuple(optional.split()), attributes or {}, from_format_1)
        _BY_NAME[name] = schema
        _BY_CLASS[cls] = schema
        return cls

    return declare


def checkpointed(cls: T) -> T:
    """Let a dataclass be stored in checkpoints. Those do not outlive a release, so its own fields are its schema."""
    names = " ".join(item.name for item in dataclasses.fields(cls))
    return saved(f"{cls.__module__}.{cls.__name__}", names)(cls)


def schema_of(record: object) -> Schema | None:
    cls = type(record)
    if cls.__module__.startswith("mvdask."):
        _import_until(lambda: cls in _BY_CLASS)
    return _BY_CLASS.get(cls)


def schema_named(name: str) -> Schema:
    _import_until(lambda: name in _BY_NAME)
    if name not in _BY_NAME:
        raise SchemaError(f"there is no kind of record called {name!r}")
    return _BY_NAME[name]


def _import_until(is_declared: Callable[[], bool]) -> None:
    """A schema is declared when a module is imported, which in a new process or on a worker may not have happened."""
    for public in [] if is_declared() else dir(mvdask):
        getattr(mvdask, public)
        if is_declared():
            return
