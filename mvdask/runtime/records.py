"""Results as bytes, without pickle: opening a file must not be able to run code.

A record is a nest of numbers, text, lists, dicts, arrays, pandas objects and classes with a schema. It becomes
an .npz file, whose checksums expose damage: the arrays, and a JSON outline that refers to them. Other people's
objects, such as scikit-learn estimators, go in through skops.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mvdask.runtime.schemas import FORMAT, schema_named, schema_of
from mvdask.runtime.trust import UntrustedError, load_foreign

Json = Any  # what `json.loads` gives: its shape depends on what was stored
# What the zip, JSON and array readers raise on bytes that are cut short or changed. One bit can mark a member as
# encrypted, which is a RuntimeError.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, LookupError, TypeError)


class DamageError(ValueError):
    """The bytes are not a whole record."""


def dumps(value: object) -> bytes:
    writer = _Writer()
    outline = json.dumps({"format": FORMAT, "content": writer.describe(value)}).encode()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, outline=np.frombuffer(outline, np.uint8), **writer.arrays)
    return buffer.getvalue()


def loads(raw: bytes, trusted: Collection[str] = ()) -> Any:
    """The value that `dumps` was given. `trusted` names the foreign classes that the user vouches for."""
    try:
        with np.load(io.BytesIO(raw), allow_pickle=False) as arrays:
            # NumPy trusts an array's header, and would not reach the checksum if that gave too small a shape.
            broken = arrays.zip.testzip()
            if broken:
                raise zipfile.BadZipFile(f"{broken} fails its checksum")
            outline = json.loads(arrays["outline"].tobytes())
            if "format" not in outline:  # format 1 kept its version only beside the file
                outline = {"format": 1, "content": outline}
            return _Reader(arrays, trusted, outline["format"]).build(outline["content"])
    except UntrustedError:
        raise
    except DAMAGE as error:
        # NumPy takes any other bytes for a pickle, and its message would advise loading them as one.
        raise DamageError(error if raw.startswith(b"PK") else "it is not an .npz file") from error


@dataclass
class _Writer:
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def describe(self, part: object) -> Json:
        """The outline of a value, whose arrays are set aside."""
        if isinstance(part, np.generic):
            return part.item()
        if part is None or isinstance(part, str | int | float):
            return part
        if isinstance(part, list):
            return self._each(*part)
        if isinstance(part, tuple | range):
            return {"tuple": self._each(*part)}
        if isinstance(part, dict):
            return {"dict": [self._each(*item) for item in part.items()]}
        if isinstance(part, np.ndarray):
            return {"objects": self._each(*part.tolist())} if part.dtype.kind in "OT" else {"array": self._keep(part)}
        if isinstance(part, pd.Index):
            return {"index": self._each(part.to_numpy(), part.name)}
        if isinstance(part, pd.Series):
            return {"series": self._each(part.to_numpy(), part.index, part.name)}
        if isinstance(part, pd.DataFrame):
            columns = [column.to_numpy() for _, column in part.items()]
            return {"frame": self._each(columns, part.index, part.columns)}
        schema = schema_of(part)
        if schema is not None:
            return {"record": self._each(schema.name, schema.fields_of(part))}
        import skops.io

        return {"skops": self._keep(np.frombuffer(skops.io.dumps(part), np.uint8))}

    def _each(self, *parts: object) -> list[Json]:
        return [self.describe(part) for part in parts]

    def _keep(self, array: np.ndarray) -> str:
        name = str(len(self.arrays))
        self.arrays[name] = array
        return name


@dataclass(frozen=True)
class _Reader:
    arrays: Mapping[str, np.ndarray]
    trusted: Collection[str]
    version: int

    def build(self, outline: Json) -> Any:
        if isinstance(outline, list):
            return [self.build(item) for item in outline]
        if not isinstance(outline, dict):
            return outline
        [(kind, content)] = outline.items()
        match kind, self.build(content):
            case "tuple", items:
                return tuple(items)
            case "dict", items:
                return dict(items)
            case "array", name:
                return self.arrays[name]
            case "objects", items:
                return np.array(items, object)
            case "index", [values, name]:
                return pd.Index(values, name=name)
            case "series", [values, index, name]:
                return pd.Series(values, index, name=name)
            case "frame", [columns, index, names]:
                return pd.DataFrame(dict(enumerate(columns)), index).set_axis(names, axis=1)
            case "record", [name, fields]:
                return schema_named(name).build(fields, self.version)
            case "skops", name:
                return load_foreign(self.arrays[name].tobytes(), self.trusted)
        raise ValueError(f"the outline has an unknown part, {kind!r}")
