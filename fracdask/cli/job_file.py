"""The keys of a job file. The commands build the same object from their options."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from fracdask.cli.bounded_yaml import load_yaml
from fracdask.errors import InputError


def _beside_job_file(text: str, info: ValidationInfo) -> str:
    if not text:
        raise ValueError("the path is empty")
    if "://" in text or not info.context:
        return text
    return str(info.context["folder"] / Path(text).expanduser())


Place = Annotated[str, AfterValidator(_beside_job_file)]
SampleId = Literal[False] | str | list[str] | None
Numbers = float | list[float]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        keys = list(cls.model_fields)
        if isinstance(given, str | list) and keys[0] in ("matrix", "source"):
            return {keys[0]: given}
        if given is None:
            return {}
        for key in given if isinstance(given, dict) else ():
            if key not in keys:
                near = difflib.get_close_matches(str(key).lower(), keys, n=1)
                advice = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(keys)}"
                raise ValueError(f"unknown key {key!r}; {advice}")
        return given


class DesignSection(Section):
    matrix: Place  # with a formula, the table of covariates
    formula: str | None = None
    props: dict[str, dict[str | int | float | bool, float]] | None = None
    intercept: bool = True
    standardize: bool = False
    nuisance: Place | None = None
    sample_weight: Place | list[float] | None = None
    penalty_weights: list[float] | dict[str | int, float] | None = None
    tol: float | None = None
    sample_id: SampleId = None
    runs: Place | list[int | str] | None = None
    lags: list[int] | None = None
    drift: int | None = None


class TargetsSection(Section):
    source: Place | list[Place]
    variable: str | None = None
    sample_dim: int | str | None = None
    sample_id: SampleId = None
    mask: Place | None = None
    annotations: list[str] = []
    zscore: bool = False
    storage_options: dict[str, Any] | None = Field(default=None, repr=False)


class SensitivitySection(Section):
    of: str | int | dict[str | int, float]
    fraction: float | Place | None = None  # a path is that of a cross-validated result
    alpha: float | Place | None = None
    wrt: str | list[str] | None = None
    columns: list[str | int] | None = None
    k: int | None = None  # asks for the most influential samples instead

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.k is not None and (self.wrt or self.columns):
            raise ValueError("`k` asks for influential samples, so it takes no `wrt` or `columns`")
        return self


class ModelSection(Section):
    fractions: Numbers | None = None
    alphas: Numbers | None = None
    penalty: str = "ridge"
    keep: str = "coef"
    missing: str = "flag"
    cv: int | str | list[tuple[list[int], list[int]]] | None = Field(
        default=None, union_mode="left_to_right"
    )
    groups: Place | list[int | str] | None = None
    shuffle_seed: int | None = None
    scoring: str | None = None
    select: str | None = None
    per_target: bool | None = None
    result: Place | None = None
    sensitivity: SensitivitySection | None = None

    def arguments(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True, exclude_defaults=True)

    @property
    def cross_validates(self) -> bool:
        own = {"cv", "groups", "shuffle_seed", "scoring", "select", "per_target"}
        return bool(self.arguments().keys() & own)

    @model_validator(mode="after")
    def _fitted_or_to_fit(self) -> Self:
        if (self.result or self.sensitivity) and len(self.arguments()) > 1:
            raise ValueError(
                "`result` and `sensitivity` each take no other key, such as a lasso penalty"
            )
        return self


class ClusterSection(Section):
    kind: Literal["local", "slurm", "pbs"] = "local"
    workers: PositiveInt | None = None
    threads: PositiveInt = 1
    memory: str | None = None
    options: dict[str, Any] = Field(default_factory=dict, repr=False)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "local" and self.options:
            raise ValueError("`options` are for slurm and pbs only")
        if self.kind != "local" and not (self.workers and self.memory):
            raise ValueError(f"a {self.kind} cluster needs `workers` and `memory`")
        return self


class RunSection(Section):
    out: Place
    client: str | None = None
    cluster: ClusterSection | None = None
    memory: str | int | None = None
    overwrite: bool = False
    progress: bool | None = None
    export: dict[str, Place] = {}
    storage_options: dict[str, Any] | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.client and self.cluster:
            raise ValueError("give either `client` or `cluster` (--workers), not both")
        return self


class JobFile(Section):
    design: DesignSection
    targets: TargetsSection | None = None
    model: ModelSection = ModelSection()
    run: RunSection

    @model_validator(mode="after")
    def _has_targets(self) -> Self:
        if self.targets is None and self.model.result is None:
            raise ValueError(
                "`targets` is required, unless `model.result` names a fit to predict from"
            )
        return self


def _validated(document: Any, origin: str, folder: Path | None = None) -> JobFile:
    try:
        return JobFile.model_validate(document, context=folder and {"folder": folder})
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            # Past the section and the key come the names of a union's alternatives.
            depth = 3 if "cluster" in problem["loc"] else 2
            key = ".".join(map(str, problem["loc"][:depth])) or "the top level"
            message = problem["msg"].removeprefix("Value error, ")
            problems.setdefault(
                key, "should be a set of keys" if problem["type"] == "model_type" else message
            )
        listed = "; ".join(f"{key}: {message}" for key, message in problems.items())
        raise InputError(f"{origin}: {listed}") from None


def from_options(options: dict[str, Any]) -> JobFile:
    """Sort a command's options into sections."""
    given = options | {"matrix": options["design"], "source": options.get("targets")}
    if "of" in options:
        given["sensitivity"] = {
            key: options[key] for key in SensitivitySection.model_fields if key in options
        }
    if "workers" in options:
        given["cluster"] = {"workers": options["workers"]}
    sections: dict[str, type[Section]] = {
        "design": DesignSection,
        "model": ModelSection,
        "run": RunSection,
    }
    if "targets" in options:
        sections["targets"] = TargetsSection
    document = {
        name: {key: given[key] for key in section.model_fields if key in given}
        for name, section in sections.items()
    }
    if "sample_id" in options:
        _place_sample_id(options["sample_id"], document)
    return _validated(document, "The options")


def _place_sample_id(text: str, document: dict[str, dict[str, Any]]) -> None:
    """One name is the design's, and the targets' key is then found by its values."""
    for section, names in zip(("design", "targets"), (*text.split("=", 1), ""), strict=False):
        if section in document:
            chosen = False if names.lower() == "false" else names.split(",")
            document[section]["sample_id"] = chosen if names else None


def load_job_file(path: Path) -> JobFile:
    """Relative paths in the file start from its own folder."""
    return _validated(load_yaml(path), str(path), path.resolve().parent)
