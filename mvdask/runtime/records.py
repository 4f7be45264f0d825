"""Results as bytes, without pickle: opening a file must not be able to run code.

A record is a nest of numbers, text, lists, dicts, arrays, pandas objects and classes with a schema. It becomes
an .npz file, whose checksums expose damage: the arrays, and a JSON outline that refers to them. Other people's
objects, such as scikit-learn estimators, go in through skops.
"""

import io
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mvdask.errors import InputError, some
from mvdask.runtime.schemas import FORMAT, schema_named, schema_of

_TRUSTED = ("sklearn.", "numpy.dtype", "numpy.random.", "scipy.sparse.")


def dumps(value: Any) -> bytes:
    arrays: dict[str, Any] = {}
    outline = json.dumps({"format": FORMAT, "content": _describe(value, arrays)}).encode()
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, outline=np.frombuffer(outline, np.uint8), **arrays)
    return buffer.getvalue()


def loads(raw: bytes, trusted: Sequence[str] = ()) -> Any:
    with np.load(io.BytesIO(raw), allow_pickle=False) as arrays:
        outline = json.loads(arrays["outline"].tobytes())
        if "format" not in outline:  # format 1 kept its version only beside the file
            outline = {"format": 1, "content": outline}
        return _build(outline["content"], arrays, trusted, outline["format"])


def _describe(part: Any, arrays: dict[str, np.ndarray]) -> Any:
    def keep(array: np.ndarray) -> str:
        arrays[name := str(len(arrays))] = array
        return name

    def each(*items: Any) -> list[Any]:
        return [_describe(item, arrays) for item in items]

    if isinstance(part, np.generic):
        return part.item()
    if part is None or isinstance(part, str | int | float):
        return part
    if isinstance(part, list):
        return each(*part)
    if isinstance(part, tuple | range):
        return {"tuple": each(*part)}
    if isinstance(part, dict):
        return {"dict": [each(*item) for item in part.items()]}
    if isinstance(part, np.ndarray):
        return {"objects": each(*part.tolist())} if part.dtype.kind in "OT" else {"array": keep(part)}
    if isinstance(part, pd.Index):
        return {"index": each(part.to_numpy(), part.name)}
    if isinstance(part, pd.Series):
        return {"series": each(part.to_numpy(), part.index, part.name)}
    if isinstance(part, pd.DataFrame):
        return {"frame": each([column.to_numpy() for _, column in part.items()], part.index, part.columns)}
    if schema := schema_of(part):
        return {"record": each(schema.name, schema.fields_of(part))}
    import skops.io

    return {"skops": keep(np.frombuffer(skops.io.dumps(part), np.uint8))}


def _build(part: Any, arrays: Any, trusted: Sequence[str], version: int) -> Any:
    if isinstance(part, list):
        return [_build(item, arrays, trusted, version) for item in part]
    if not isinstance(part, dict):
        return part
    [(kind, content)] = part.items()
    content = _build(content, arrays, trusted, version)
    match kind:
        case "tuple":
            return tuple(content)
        case "dict":
            return dict(content)
        case "array":
            return arrays[content]
        case "objects":
            return np.array(content, object)
        case "index":
            return pd.Index(content[0], name=content[1])
        case "series":
            return pd.Series(content[0], content[1], name=content[2])
        case "frame":
            return pd.DataFrame(dict(enumerate(content[0])), content[1]).set_axis(content[2], axis=1)
        case "record":
            return schema_named(content[0]).build(content[1], version)
    return _load_foreign(arrays[content].tobytes(), trusted)


def _load_foreign(raw: bytes, trusted: Sequence[str]) -> Any:
    import skops.io

    types = skops.io.get_untrusted_types(data=raw)
    if unknown := [name for name in types if not name.startswith(_TRUSTED) and name not in trusted]:
        raise InputError(
            f"The file holds objects from outside scikit-learn: {some(unknown, 20)}. "
            "If you trust its source, list them in load_model(path, trusted=[...])."
        )
    return skops.io.loads(raw, trusted=types)
