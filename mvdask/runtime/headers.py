"""The small JSON file that says what a saved folder holds, and in which format."""

import json
from collections.abc import Mapping
from typing import Any

from mvdask import __version__
from mvdask.errors import StoreError
from mvdask.runtime import files
from mvdask.runtime.records import DamageError
from mvdask.runtime.schemas import FORMAT


def write_header(url: str, kind: str, fields: Mapping[str, object]) -> None:
    header = {f"mvdask_{kind}_format": FORMAT, "mvdask": __version__, **fields}
    files.write_bytes(url, json.dumps(header, indent=1).encode())


def read_header(url: str, kind: str, **expected: type) -> dict[str, Any]:
    """Read the header of a "model", an "evaluation" or a "run", which must have the `expected` fields and types."""
    name = url.rpartition("/")[2]
    try:
        header = json.loads(files.read_bytes(url))
    except ValueError:
        raise DamageError(f"{name} is not valid JSON") from None
    version = header.get(f"mvdask_{kind}_format") if isinstance(header, dict) else None
    if not isinstance(version, int):
        raise DamageError(f"{name} gives no format")
    if version > FORMAT:
        raise StoreError(f"{url} was saved by mvdask {header.get('mvdask')} in a newer format. Upgrade mvdask.")
    for key, its_type in expected.items():
        if not isinstance(header.get(key), its_type):
            raise DamageError(f"{name} lacks its {key}")
    return header
