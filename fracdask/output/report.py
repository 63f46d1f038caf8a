"""One self-contained HTML page about a result."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np
import xarray as xr

from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.operations.variables import OUTCOMES
from fracdask.output.drafts import check_destination, drafts_of, local_file, sources_of
from fracdask.output.report_pictures import LEVEL, pictures_of
from fracdask.result.open import open_result

TOP_TARGETS, MOST_ANNOTATIONS, LONGEST_TEXT = 15, 4, 200
PILE_UP_SHARE, RELIABLE = 0.2, 0.2
JOB_ATTRIBUTES = (
    "operation targets samples matched_by formula penalty intercept standardize nuisance missing "
    "folds scoring select per_target permutations block of runs tr hrf noise_components "
    "fracdask_version"
)
# The score that a report leads with, by a variable that tells the kind of result.
LEADING = {"mse": "r2", "t": "t", "ceiling_r2": "ceiling_r2", "cv_r2": "cv_r2", "r2": "r2"}


@documented
def write_report(
    result: xr.Dataset | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
) -> None:
    """Describe a result on one HTML page, which needs no other file.

    Parameters
    ----------
    result : xarray.Dataset or path
        Any result with scores: not one of predictions, residuals or derivatives.
    path : str or path
        The file to write.
    overwrite : bool, default False
        Replace an existing file.

    Examples
    --------
    >>> fracdask.write_report(fracdask.fit_cv(X, Y), "report.html")
    """
    file = local_file(path)
    dataset = result if isinstance(result, xr.Dataset) else open_result(result)
    name = next((own for mark, own in LEADING.items() if mark in dataset.data_vars), None)
    if name is None:
        raise InputError(
            "A report needs a result with scores, such as that of fit, fit_cv or score."
        )
    if "target" not in dataset.dims:
        raise InputError("The result has lost its targets. Select them with a list.")
    check_destination(file, overwrite, sources_of(dataset))
    # The maps of a lazy result are computed together, and so once.
    lazy = [
        n
        for n, own in dataset.items()
        if own.chunks and not {"regressor", "component", "sample", "trial"} & {*own.dims}
    ]
    dataset = dataset.assign(dataset[lazy].compute())
    dataset["status"].load()
    # At the weakest penalty, which is least squares if the fit has it.
    levels = {str(dim): dataset[dim].to_numpy() for dim in dataset[name].dims if dim != "target"}
    at = {dim: own.max() if dim == "fraction" else own.min() for dim, own in levels.items()}
    scores = dataset[name].sel(at).compute().where(dataset["status"].to_numpy() == 0)
    sizes = np.abs(scores.to_numpy()) if name == "t" else scores.to_numpy()
    ranking = np.argsort(-np.nan_to_num(sizes, nan=-np.inf))
    best = ranking[: min(TOP_TARGETS, int(scores.count()))]
    title = name + "".join(f" at {dim} {value:g}" for dim, value in at.items())
    pictures = pictures_of(dataset, name, at, title, scores["target"].to_numpy()[best])

    html = files("fracdask.output").joinpath("report.html").read_text("utf-8")
    template = require("jinja2", "plots").Template(html, autoescape=True)
    attrs = dataset.attrs
    page = template.render(
        sizes=dataset.sizes,
        job={key: _shown(key, attrs[key]) for key in JOB_ATTRIBUTES.split() if key in attrs},
        attrs=attrs,
        counts={status.name: int((dataset["status"] == status).sum()) for status in OUTCOMES},
        notes=list(_notes(dataset)),
        lead=list(_lead(dataset.sel(at), scores)),
        pictures=[(caption, _png(draw)) for caption, draw in pictures],
        title=title,
        top=_top(dataset.sel(at, drop=True), scores.isel(target=best), best),
    )
    with drafts_of([file]) as [draft]:
        draft.path.write_bytes(page.encode())


def _shown(key: str, value: Any) -> str:
    if key in ("intercept", "standardize", "per_target"):
        return "yes" if value else "no"
    if key == "targets":
        first, *others = (PurePath(path).name for path in value.split(", "))
        return f"{first} and {len(others)} more" if others else first
    return f"{value} columns" if key == "nuisance" else str(value)[:LONGEST_TEXT]


def _lead(result: xr.Dataset, scores: xr.DataArray) -> Iterator[str]:
    if "mse" in result and scores.count():
        is_nested = result.attrs.get("operation") == "nested_cv"
        source = "outer folds that no choice has seen" if is_nested else "the scored samples"
        median, highest = scores.median().item(), scores.max().item()
        yield f"R² on {source}: median {median:.3g}, highest {highest:.3g}."
    for name, control in (("q_value", "false discovery"), ("p_fwer", "family-wise error")):
        if name in result:
            counts = f"{int((result[name] < LEVEL).sum()):,} of {int(result[name].count()):,}"
            yield f"{counts} tested targets are significant at a {control} rate of {LEVEL:.0%}."


def _notes(result: xr.Dataset) -> Iterator[str]:
    if "beta" in result:
        yield "The repeats chose the fractions, so their reliability is a little optimistic."
        shapes = result["hrf"].where(result["reliability_before"] > RELIABLE, drop=True)
        last = result.sizes.get("shape", 1) - 1
        if last and len(shapes) and max((shapes == 0).mean(), (shapes == last).mean()) > 0.5:
            yield "Most reliable voxels took the earliest or the latest shape. Check the onsets."
    if "cv_r2" not in result or "mse" in result:
        if "r2" in result and "mse" not in result:
            yield "R² is measured on the fitted samples, so it always rises with the fraction."
        return
    yield (
        "cv_r2 is optimistic: the same folds chose the fraction. Publish the result of "
        "nested_cv, or the score on new data, instead."
    )
    dim = str(result["cv_score"].dims[0])
    levels = result[dim].to_numpy()
    chosen = result[f"best_{dim}"].to_numpy()[result["status"].to_numpy() == 0]
    if result.attrs.get("whole_path") or len(levels) < 2 or not len(chosen):
        return
    ends = (0, 1) if dim == "fraction" else (0, np.inf)
    for edge, side in ((levels.min(), "smaller"), (levels.max(), "larger")):
        share = np.mean(chosen == edge.astype(chosen.dtype))
        if share > PILE_UP_SHARE and edge not in ends:
            yield (
                f"{share:.0%} of the targets chose {dim} {edge:g}, the edge of the grid. Add "
                f"{side} values, or give no grid."
            )


def _png(draw: Callable[..., Any]) -> str:
    figure = require("matplotlib.figure", "plots").Figure((5.2, 3.6), layout="constrained")
    draw(ax=figure.subplots())
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=110, metadata={"Software": None})
    return base64.b64encode(data.getvalue()).decode()


def _top(result: xr.Dataset, scores: xr.DataArray, best: Any) -> dict[str, list[str]]:
    along = {str(name) for name, own in result.coords.items() if own.dims == ("target",)}
    names = ["target", *sorted(along - {"target", "status"})[:MOST_ANNOTATIONS]]
    shown = ("best_fraction", "estimate", "p_value", "q_value", "p_fwer")
    names += [name for name in shown if name in result and result[name].ndim == 1]
    columns = {name: result[name].isel(target=best).to_numpy() for name in names}
    columns[str(scores.name)] = scores.to_numpy()
    if "q_value" in columns:
        columns["significant"] = np.where(columns["q_value"] < LEVEL, "✓", "")
    return {
        name: [f"{v:.3g}" if values.dtype.kind == "f" else str(v)[:LONGEST_TEXT] for v in values]
        for name, values in columns.items()
    }
