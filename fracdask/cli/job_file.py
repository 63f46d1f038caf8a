"""The keys of a job file, from the options' definitions. Commands build the same object."""

import difflib
from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    ValidationError,
    create_model,
    model_validator,
)

from fracdask import options
from fracdask.cli.bounded_yaml import load_yaml
from fracdask.cli.surfaces import hemispheres, mask_files
from fracdask.errors import InputError
from fracdask.options import Options, Place


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        keys = list(cls.model_fields)
        if isinstance(given, str | list) and (own := {"matrix", "source"} & set(keys)):
            return {own.pop(): given}
        for key in given if isinstance(given, dict) else ():
            if key not in keys:
                near = difflib.get_close_matches(str(key).lower(), keys, n=1)
                advice = f"did you mean {near[0]!r}?" if near else f"the keys are {', '.join(keys)}"
                raise ValueError(f"unknown key {key!r}; {advice}")
        return {} if given is None else given

    def given(self, *groups: type[Options]) -> dict[str, Any]:
        """Its keys that are set, among those of these groups."""
        names = (own.name for group in groups for own in fields(group))
        return {n: value for n in names if (value := getattr(self, n, None)) is not None}


def _section(name: str, *groups: type[Options], shared: tuple[str, ...] = (), **own: Any) -> Any:
    """`shared` names options of other sections that this one has too."""
    everything = (field for group in Options.__subclasses__() for field in fields(group))
    chosen = [field for group in groups for field in fields(group)]
    for field in [*chosen, *(field for field in everything if field.name in shared)]:
        if (written := field.metadata["written"]) is not None:
            own.setdefault(field.name, (written | None, Field(None, repr=False)))
    return create_model(name, __base__=Section, **own)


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


Function = Literal[
    "fit",
    "fit_cv",
    "nested_cv",
    "predict",
    "score",
    "residuals",
    "contrast",
    "noise_ceiling",
    "fit_trials",
]
Files = Place | list[Place]
DesignSection = _section("design", *options.DESIGN, matrix=(Files | dict[str, Files] | None, None))
TargetsSection = _section(
    "targets",
    *options.TARGETS,
    shared=("sample_id", "storage_options"),
    source=Files | dict[str, Files],
    mask=(Files | dict[str, Place] | None, None),
)
ContrastSection = _section("sensitivity", *options.CONTRAST)
ModelSection = _section(
    "model",
    *options.MODEL,
    shared=("of",),
    function=(Function | None, None),
    keep=(options.Keep | options.NestedKeep | None, None),
    result=(Place | None, None),
    sensitivity=(ContrastSection | None, None),
)
RunSection = _section(
    "run",
    options.RunOptions,
    out=Place,
    cluster=(ClusterSection | None, None),
    export=(dict[str, Place], {}),
)
JobFile = _section(
    "job",
    design=(DesignSection | None, None),
    targets=(TargetsSection | None, None),
    model=(ModelSection, ModelSection()),
    run=RunSection,
)


def _validated(document: Any, origin: str, context: dict[str, Path] | None = None) -> Any:
    try:
        return JobFile.model_validate(document, context=context)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            # Past the section and the key come the names of a union's alternatives.
            depth = 3 if {"cluster", "sensitivity"} & set(problem["loc"]) else 2
            key = ".".join(map(str, problem["loc"][:depth])) or "the top level"
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "model_type":
                message = "should be a set of keys"
            problems.setdefault(key, message)
        listed = "; ".join(f"{key}: {message}" for key, message in problems.items())
        raise InputError(f"{origin}: {listed}") from None


def from_options(given: dict[str, Any]) -> Any:
    """Sort a command's options into sections."""

    def keys_of(section: Any) -> dict[str, Any]:
        return {key: given[key] for key in section.model_fields if key in given}

    given = given | {"matrix": given.get("design"), "source": hemispheres(given.get("targets", []))}
    if "mask" in given:
        given["mask"] = mask_files(given["mask"])
    if given.get("function") == "fit_trials" or {"tr", "hrf", "volumes"} & given.keys():
        given["events"] = given.pop("matrix")
    if "of" in given and "function" not in given:
        given["sensitivity"] = keys_of(ContrastSection)
        del given["of"]
    if "workers" in given:
        given["cluster"] = {"workers": given["workers"]}
    sections = {"design": DesignSection, "targets": TargetsSection}
    sections = {name: own for name, own in sections.items() if name in given}
    sections |= {"model": ModelSection, "run": RunSection}
    document = {name: keys_of(section) for name, section in sections.items()}
    document.get("design", {})["missing"] = given.get("design_missing")
    # One name is the design's, and the targets' key is then found by its values.
    ours, _, theirs = given.get("sample_id", "").partition("=")
    for section, names in (("design", ours), ("targets", theirs if "design" in given else ours)):
        chosen = False if names.lower() == "false" else names.split(",")
        document.get(section, {})["sample_id"] = chosen if names else None
    return _validated(document, "The options")


def load_job_file(path: Path) -> Any:
    """Relative paths in the file start from its own folder."""
    return _validated(load_yaml(path), str(path), {"folder": path.resolve().parent})
