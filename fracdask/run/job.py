"""A job: its inputs, its labels, and how to make its operation."""

import json
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from fracdask import __version__
from fracdask.digests import digest
from fracdask.engine.array_reader import ArrayReader
from fracdask.engine.protocols import Reader
from fracdask.errors import InputError
from fracdask.files.location import Location
from fracdask.numerics.arrays import result_dtype
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.factor.memory import Footprint
from fracdask.numerics.factor.problem import Problem
from fracdask.operations.base import Operation
from fracdask.store.layout import FORMAT_VERSION, INPUT_FILES, labelled
from fracdask.targets.align import Aligned
from fracdask.targets.columns import Columns
from fracdask.targets.source import ArraySource, Coordinate
from fracdask.targets.transforms import transformed


@dataclass(frozen=True)
class Samples:
    """The rows that an operation is built for."""

    problem: Problem
    splits: list[Split]


class Search(NamedTuple):
    """An operation that is made of one for each candidate."""

    size: int
    largest: int  # the candidate that is likely to cost most
    part: Callable[[Samples, int], Operation]  # factors one; it can be sent to workers
    whole: Callable[[Samples, Any, bool], Operation]  # from a part, and whether all are held
    in_turn: bool = False  # whether one process makes them all, since they share factorings


@dataclass(frozen=True)
class Job:
    """Everything about a job but where and how it runs. Making one is cheap."""

    build: Callable[[Samples], Operation] | Search  # factors the design
    samples: Samples
    coords: Mapping[str, Coordinate]
    attrs: Mapping[str, Any]  # the options and the inputs' identity
    model_parts: Sequence[ArrayReader | Columns] = ()
    aligned: Aligned | None = None  # the targets, which are the last input
    summable: bool = False  # whether the operation needs only sums over samples
    locations: Sequence[Location] = ()
    files: Sequence[str] = ()  # local inputs that were read whole
    named: bool = False  # whether paths identify all inputs
    design_bytes: int = 0  # of our own copy
    describe: Callable[[Any], Mapping[str, Any]] = field(default=lambda operation: {})
    footprint: Callable[[Samples], Footprint] = field(default=lambda samples: Footprint())
    constants: Mapping[str, Any] = field(default_factory=dict)  # beside the operation's
    smaller: str = 'Use keep="compact" or "scores"'

    @property
    def targets(self) -> int:
        return len(self.coords["target"].values)

    @property
    def graphs(self) -> list[Any]:
        """The Dask arrays among its inputs."""
        graphs = [] if self.aligned is None else self.aligned.columns.source.graphs
        for part in self.model_parts:
            source = part.source if isinstance(part, Columns) else ArraySource(part.values)
            graphs += source.graphs
        return graphs

    @property
    def fingerprint(self) -> str:
        labels = {
            name: repr(c.values) if isinstance(c.values, pd.RangeIndex) else np.asarray(c.values)
            for name, c in self.coords.items()
        }
        return digest(__version__, dict(self.attrs), labels, dict(self.coords["target"].attrs))

    @property
    def refuses_non_finite(self) -> bool:
        return self.attrs.get("missing") == "raise"

    def transformed(self, targets: Reader) -> Reader:
        """The targets as the operation takes them."""
        assert self.aligned is not None
        weights, stored = self.samples.problem.weights, self.aligned.columns.source.dtype
        runs, averaging = self.aligned.zscore_runs, self.aligned.averaging
        return transformed(targets, runs, averaging, weights, result_dtype(stored))

    def frame(self, operation: Operation, described: Operation) -> xr.Dataset:
        """The result without its per-target variables."""
        versions = {"fracdask_version": __version__, "format_version": FORMAT_VERSION}
        attrs = {**versions, **self.attrs, **self.describe(described)}
        if paths := [*self.files, *(place.url for place in self.locations if place.is_local)]:
            attrs[INPUT_FILES] = json.dumps(paths)
        coords = without_clashes(self.coords, {own.name for own in operation.variables})
        frame = labelled(coords, {**self.constants, **operation.constants()})
        if paths:  # an array that is derived from the result keeps only these attributes
            earlier = json.loads(frame["target"].attrs.get(INPUT_FILES, "[]"))
            frame["target"].attrs[INPUT_FILES] = json.dumps([*earlier, *paths])
        return frame.assign_attrs(attrs)


def without_clashes(
    coords: Mapping[str, Coordinate], names: Container[str]
) -> dict[str, Coordinate]:
    """A coordinate of the targets may have the name of a dimension or variable of the result."""
    return {f"target_{name}" if name in names else name: own for name, own in coords.items()}


def non_finite_target(label: object) -> InputError:
    return InputError(
        f'Target {label} has NaN or infinity, and missing="raise". Repair it, or use '
        'missing="flag" or "drop".'
    )
