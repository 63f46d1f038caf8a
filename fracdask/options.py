"""Each option once: its type, default and help.

Docstrings, commands, job files and a result's attributes are all made from these. The module
imports no library, so that `fracdask --help` is instant.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, TypedDict, dataclass_transform, get_args, get_origin

from fracdask.errors import InputError, a_few

if TYPE_CHECKING:
    from distributed import Client
    from numpy.typing import ArrayLike

    from fracdask.aliases import BandWeights, ByTarget, Contrast, Folds, Hrf, Table
    from fracdask.targets.open import TargetsLike

Penalty = Literal["ridge", "lasso"]
Keep = Literal["coef", "compact", "scores"]
NestedKeep = Literal["scores", "predictions"]
Missing = Literal["flag", "drop", "raise"]
DesignMissing = Literal["raise", "drop"]
Join = Literal["exact", "inner"]
Transform = Literal["log1p", "log_cpm"]
Scoring = Literal["neg_mean_squared_error", "r2", "correlation"]
Select = Literal["best", "1se"]
SampleId = str | Sequence[str] | bool | None
StorageOptions = Mapping[str, Any] | None


class Place(str):
    """A path or URL in a job file. A relative one starts at the file's folder."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        def beside_job_file(text: str, info: Any) -> str:
            if "://" in text or not info.context:
                return text
            return cls.found_from(info.context["folder"], text)

        text = core_schema.str_schema(min_length=1)
        return core_schema.with_info_after_validator_function(beside_job_file, text)

    @classmethod
    def found_from(cls, folder: str, text: str) -> str:
        return os.path.join(folder, os.path.expanduser(text))


class Column(Place):
    """A file, or a column of the formula's table."""

    @classmethod
    def found_from(cls, folder: str, text: str) -> str:
        path = super().found_from(folder, text)
        is_file = set(text) & set("/:*") or os.path.isfile(path) or os.path.isfile(text)
        return path if is_file else text


class Whole(int):
    """A whole number in a job file. Pydantic's own would read "0-2" as −2."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(lambda value: int(str(value)))


# How job files spell what Python gives as arrays.
_Numbers = float | list[float]
_Labels = Column | list[int | str]
_Names = Literal[False] | str | list[str]
_Folds = int | Literal["loo", "gcv"] | list[tuple[list[int], list[int]]]
_Weights = dict[str | int, float]


def option(default: Any, written: Any, help: str, flag: str = "", alias: str = "") -> Any:
    """`written` is its type in a job file, or None if only Python has it.

    A command knows it by its `alias`, if another option has the same name.
    """
    metadata = {"written": written, "help": help, "flag": flag, "alias": alias}
    return field(default=default, metadata=metadata)


def in_a_command(own: Field[Any]) -> str:
    return own.metadata["alias"] or own.name


@dataclass_transform(kw_only_default=True)
@dataclass(repr=False, eq=False)
class Options:
    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, repr=False, eq=False)  # a repr could show secrets

    def __post_init__(self) -> None:
        for own in fields(self):
            value, written = getattr(self, own.name), own.metadata["written"]
            if written is bool and own.default is not None:
                checked_flag(value, own.name)
            if get_origin(written) is Literal and (value, own.default) != (None, None):
                checked_choice(value, own.name, *get_args(written))

    def attributes(self) -> dict[str, str | int]:
        """Its choices and flags, as a result stores them."""
        stored: dict[str, str | int] = {}
        for own in fields(self):
            if own.metadata["written"] is bool:
                stored[own.name] = int(getattr(self, own.name))
            elif get_origin(own.metadata["written"]) is Literal:
                stored[own.name] = getattr(self, own.name)
        return stored


def checked_flag(value: Any, name: str) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def checked_whole(value: Any, name: str, lowest: int, highest: int | None = None) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < lowest or (highest is not None and value > highest):
        limit = "" if highest is None else f" to {highest:,}"
        raise InputError(f"{name} must be a whole number from {lowest}{limit}, not {value!r}.")
    return int(value)


def checked_choice(value: object, name: str, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {a_few(choices, 10)}, not {value!r}.")
    return value


class DesignOptions(Options):
    intercept: bool = option(True, bool, "Fit an unpenalised offset.")
    standardize: bool = option(False, bool, "Penalise in units of each column's deviation.")
    nuisance: Table | Sequence[Table] | None = option(
        None,
        Place | list[Place | list[Place]],
        "Columns (sample, k) to project out of the design and every target. It may be several "
        "tables, and a list or pattern of shorter ones has one for each run.",
    )
    sample_weight: Table | None = option(
        None,
        Column | list[float],
        "A weight for each sample, FILE:COLUMN, or a column of the formula's table. 0 leaves the "
        "sample out.",
    )
    penalty_weights: ArrayLike | Mapping[Any, float] | None = option(
        None,
        list[float] | _Weights,
        "A weight for each column, in order or by the name of a column or term. 0 is unpenalised.",
    )
    tol: float | None = option(
        None,
        float,
        "Singular values below this share of the largest count as zero. By default, those that "
        "are only rounding do.",
    )
    sample_id: SampleId = option(
        None,
        _Names,
        "The column or coordinate that labels the samples, or several that do together. By "
        "default it is found by its values. False pairs rows by position.",
    )
    runs: Table | None = option(
        None,
        _Labels,
        "A run label for each sample, FILE:COLUMN, or a column of the formula's table. Folds keep "
        "runs whole.",
    )
    missing: DesignMissing = option(
        "raise",
        DesignMissing,
        "For a sample that lacks a covariate, nuisance value or weight: raise, or leave it out.",
        alias="design_missing",
    )


class FormulaOptions(Options):
    formula: str | None = option(None, str, 'A model of the columns, such as "~ age * sex".')
    props: Mapping[str, Mapping[Any, float]] | None = option(
        None,
        dict[str, dict[str | int | float | bool, float]],
        "The shares of each factor's levels, instead of those observed.",
    )
    bands: bool | Mapping[str, Sequence[str]] = option(
        False,
        bool | dict[str, list[str]],
        "Make each term a band with its own penalty, or list the terms of each band by its name.",
    )
    where: Mapping[str, Any] | None = option(
        None,
        dict[str, str | int | float | bool | list[str | int | float | bool]],
        "Use only the samples with this value, or one of these values, in each of these columns.",
    )


class EventOptions(Options):
    events: Table | Sequence[Table] | None = option(
        None,
        Place | list[Place],
        "A table for each run, or a pattern, with BIDS's onset, duration and trial_type.",
    )
    tr: float | None = option(None, float, "The seconds from one volume to the next.")
    volumes: int | Sequence[int] | None = option(
        None, int | list[int], "The number of volumes of every run, or of each."
    )
    hrf: Hrf | None = option(
        None,
        Literal["canonical", "library"] | Place,
        'The response to one trial: "canonical", "library", or an array (time, candidate) that '
        "is sampled every `tr`.",
    )


class TrialOptions(Options):
    denoise: bool | int = option(
        True, bool | int, "Remove shared noise: true chooses the number of components, or give it."
    )
    rescale: bool = option(True, bool, "Bring the shrunken responses back to their original scale.")
    percent: bool = option(True, bool, "Give responses in percent of each voxel's mean.")


class SeriesOptions(Options):
    """In Python these are the functions `lagged` and `drift`."""

    lags: Sequence[int] | None = option(None, list[Whole], "Delay the design within each run.")
    drift: int | None = option(None, int, "Project out polynomials of this degree in each run.")


class TargetOptions(Options):
    variable: str | None = option(None, str, "The array or layer, where the source has several.")
    sample_dim: str | int | None = option(
        None, int | str, "The name or number of the sample axis, where it is not evident."
    )
    mask: TargetsLike | None = option(None, Place, "What is non-zero at the targets to use.")
    annotations: Collection[str] = option(
        (), list[str], "Numeric columns of a table that describe its rows."
    )
    zscore_runs: Table | bool | None = option(
        None,
        None,
        "Standardise each target within each run: a run label for each sample, or True for the "
        "design's `runs` or else the items of the list.",
    )
    transform: Transform | None = option(
        None,
        Transform,
        "For counts: log(1 + value), or log2(1 + 1e6 × value / its sample's total).",
    )
    skip: int = option(0, int, "Leave out this many samples at the start of each run.")
    average: Table | None = option(
        None,
        _Labels,
        "A label for each sample, FILE:COLUMN, or a coordinate of the targets. Samples with one "
        "label become their mean, which the design has one row for.",
    )


class JoinOptions(Options):
    join: Join = option(
        "exact",
        Join,
        'Need the same samples on both sides or, with "inner", use those that both have.',
    )


class ZScoreOptions(Options):
    """In Python this is `zscore_runs`."""

    zscore: bool = option(False, bool, "Standardise each target within each run.")


class NestedOptions(Options):
    outer: Folds | None = option(
        None, _Folds, "The folds that are scored, given as `cv` is, which then sets the inner ones."
    )
    keep: NestedKeep = option("scores", NestedKeep, "Keep only the scores, or the predictions too.")


class PermutationOptions(Options):
    permutations: int = option(0, int, "Test each correlation against this many permutations.")
    block: int | None = option(
        None,
        int,
        "Permute blocks of this many samples. By default it follows from the predictions' "
        "autocorrelation. 1 says that the samples are independent.",
    )
    random_state: int = option(0, int, "Seeds the permutations.")


class CeilingOptions(Options):
    conditions: Table | None = option(
        None,
        _Labels,
        "Each sample's condition: labels, FILE:COLUMN, or a coordinate of the targets.",
    )


class ModelOptions(Options):
    fractions: ArrayLike | None = option(
        None, _Numbers, "In [0, 1], in any order. By default 0.05, 0.10, ..., 1."
    )
    alphas: ArrayLike | None = option(None, _Numbers, "Fixed penalties, instead of fractions.")
    penalty: Penalty = option(
        "ridge", Penalty, "Ridge, or the lasso, whose fraction is of the L1 length."
    )
    keep: Keep = option(
        "coef", Keep, '"compact" builds the same `coef` lazily, and "scores" has none.'
    )
    missing: Missing = option(
        "flag", Missing, "For a target with NaN or infinity: flag it, drop those samples, or raise."
    )
    band_weights: BandWeights | None = option(
        None,
        Literal["search", "single"] | list[float] | list[list[float]] | dict[str, _Numbers],
        "For a design with bands, whose penalties are alpha / weight. `fit` takes one for each, "
        'by default equal. `fit_cv` takes rows of them, "single" or, by default, "search".',
    )


class CvOptions(Options):
    cv: Folds | None = option(
        None,
        _Folds,
        'A number of folds, a splitter, a list of (train, test), "loo" or "gcv". By default each '
        "group or each run is held out once, and otherwise five folds are.",
    )
    groups: Table | None = option(
        None,
        _Labels,
        "A label for each sample, FILE:COLUMN, or a column of the formula's table. No fold splits "
        "a group.",
    )
    shuffle_seed: int | None = option(
        None, int, "Shuffle the samples, or the groups, into the folds with this seed."
    )
    scoring: Scoring = option("neg_mean_squared_error", Scoring, "What is compared across folds.")
    select: Select = option(
        "best", Select, '"1se" takes the strongest penalty within a standard error of the best.'
    )
    per_target: bool = option(
        True, bool, "Choose a fraction for each target, or one for all.", "--per-target/--shared"
    )


class SplitOptions(Options):
    split: bool = option(False, bool, "Also give each band's part, along the dimension `band`.")


class ContrastOptions(Options):
    of: Contrast = option(
        None, str | int | _Weights, 'A regressor, "intercept", or weights by name: a=1,b=-1.'
    )
    fraction: ByTarget | None = option(
        None,
        float | Place,
        "Hold the fraction fixed: one value, one for each target, or a cross-validated result.",
    )
    alpha: ByTarget | None = option(None, float | Place, "Hold the penalty fixed instead.")


class SensitivityOptions(Options):
    wrt: str | Collection[str] = option(
        ("targets", "design"), str | list[str], 'Differentiate by "targets", "design" or both.'
    )
    columns: Sequence[str | int] | None = option(
        None, list[str | int], "Limit `d_design` to these columns, or a formula's covariates."
    )


class DirectionOptions(Options):
    d_design: Table | None = option(None, Place, "A change (sample, regressor) in the design.")
    d_targets: TargetsLike | None = option(None, Place, "A change in the targets.")


class InfluenceOptions(Options):
    k: int = option(5, int, "How many influential samples to list for each target.", "--top")


class RunOptions(Options):
    out: str | os.PathLike[str] | None = option(
        None, Place, "The path or URL of a Zarr store. The same job with the same `out` resumes."
    )
    client: Client | str | None = option(
        None, str, "A Dask client or scheduler address. By default the active client, or threads."
    )
    memory: str | float | None = option(None, str | int, 'The budget of each worker, as "2GB".')
    overwrite: bool = option(False, bool, "Replace the result at `out`, and a command's exports.")
    progress: bool | None = option(
        None, bool, "Show a bar. By default, on a terminal or in a notebook."
    )
    storage_options: StorageOptions = option(None, dict[str, Any], "Passed to fsspec for URLs.")
    compute: bool = option(
        True, None, "False returns a lazy, Dask-backed result, and reads no targets yet."
    )


# The sections of a job file.
DESIGN = (DesignOptions, FormulaOptions, SeriesOptions, EventOptions)
TARGETS = (TargetOptions, ZScoreOptions)
MODEL = (
    ModelOptions,
    CvOptions,
    SplitOptions,
    JoinOptions,
    NestedOptions,
    PermutationOptions,
    CeilingOptions,
    TrialOptions,
)
CONTRAST = (ContrastOptions, SensitivityOptions, DirectionOptions, InfluenceOptions)
# Of a design's options, a model that is already fitted can use only these.
FOR_PREDICT = ("sample_id", "runs", "lags", "missing", "where", "events", "tr", "volumes", "hrf")
FOR_SCORE = (*FOR_PREDICT, "intercept", "nuisance", "sample_weight", "drift")


class DesignKeywords(TypedDict, total=False):
    """`DesignOptions` as keyword arguments."""

    intercept: bool
    standardize: bool
    nuisance: Table | Sequence[Table] | None
    sample_weight: Table | None
    penalty_weights: ArrayLike | Mapping[Any, float] | None
    tol: float | None
    sample_id: SampleId
    runs: Table | None
    missing: DesignMissing


class RunKeywords(TypedDict, total=False):
    """`RunOptions` as keyword arguments, which a type checker can follow."""

    out: str | os.PathLike[str] | None
    client: Client | str | None
    memory: str | float | None
    overwrite: bool
    progress: bool | None
    storage_options: StorageOptions
    compute: bool
