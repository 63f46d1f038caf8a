"""Save an operation as JSON and raw arrays. Unlike a pickle, loading it can run no code."""

import json
from dataclasses import fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np

from fracdask.digests import digest
from fracdask.files.location import Location
from fracdask.numerics.arrays import Array
from fracdask.numerics.factor.pieces import spans
from fracdask.operations.base import Operation

OPERATION = "_fracdask/operation"
TRUSTED_MODULES = ("fracdask.numerics.", "fracdask.operations.")
ALIGNMENT = 64
PART_BYTES = 2**25


def save_operation(
    location: Location, operation: Operation, reusable_by: str | None, name: str = OPERATION
) -> None:
    """`reusable_by` is the job, if any, whose later runs may take it over."""
    parts: list[Array] = []
    offset = 0

    def outline(value: Any) -> Any:
        nonlocal offset
        if isinstance(value, np.ndarray):
            order: Any = "F" if value.flags.f_contiguous else "C"
            raw = value.ravel(order).view(np.uint8)
            place = {
                "shape": value.shape,
                "dtype": value.dtype.str,
                "offset": offset,
                "order": order,
            }
            parts.extend(raw[span] for span in spans(raw.size, PART_BYTES))
            parts.append(np.zeros(-raw.size % ALIGNMENT, np.uint8))
            offset += raw.size + parts[-1].size
            return {"array": place}
        if is_dataclass(value):
            kind = type(value)
            members = {field.name: outline(getattr(value, field.name)) for field in fields(value)}
            return {"module": kind.__module__, "class": kind.__name__, "fields": members}
        return [outline(item) for item in value] if isinstance(value, list | tuple) else value

    location.remove(f"{name}.json")
    document = {"operation": outline(operation), "digest": digest(operation), "job": reusable_by}
    location.write(f"{name}.bin", *(part.data for part in parts))
    location.write(f"{name}.json", json.dumps(document).encode())


def load_operation(location: Location, resuming: str | None = None) -> Operation | None:
    """None if it is absent or damaged, or is not for the job that is `resuming`."""
    text = location.read(f"{OPERATION}.json")
    data = None if text is None else location.mapped(f"{OPERATION}.bin")
    return rebuilt(text, data, resuming)


def rebuilt(
    text: Array | None, data: Array | None, job: str | None, is_checked: bool = False
) -> Operation | None:
    if text is None or data is None:
        return None

    def build(node: Any) -> Any:
        if isinstance(node, list):
            return tuple(map(build, node))
        if not isinstance(node, dict):
            return node
        if "array" in node:
            if np.dtype(node["array"]["dtype"]).kind not in "biuf":
                raise ValueError(node)
            array = np.ndarray(buffer=data, **node["array"])
            # Compiled loops take no read-only arrays, but only products use the large ones.
            is_usable = array.flags.writeable or array.nbytes > PART_BYTES
            return array if is_usable else array.copy("K")
        trusted = node["module"].startswith(TRUSTED_MODULES)
        kind = getattr(import_module(node["module"]), node["class"]) if trusted else None
        if not (isinstance(kind, type) and is_dataclass(kind)):
            raise ValueError(node)
        return kind(**{name: build(member) for name, member in node["fields"].items()})

    try:
        document = json.loads(text.tobytes())
        if job and document["job"] != job:
            return None
        operation = build(document["operation"])
        intact = is_checked or digest(operation) == document["digest"]
    except (ValueError, TypeError, KeyError, AttributeError, ImportError):
        return None
    return operation if intact and isinstance(operation, Operation) else None


def forget_operation(location: Location) -> None:
    location.remove(f"{OPERATION}.json")
    location.remove(f"{OPERATION}.bin")
