"""One self-contained HTML page about a result."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import numpy as np
import xarray as xr

from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.operations.variables import OUTCOMES
from fracdask.output import band_plots, plots
from fracdask.output.drafts import check_destination, drafts_of, local_file, sources_of
from fracdask.output.pictures import has_picture
from fracdask.result.open import open_result

TOP_TARGETS, MOST_ANNOTATIONS, LONGEST_TEXT = 15, 4, 200
PILE_UP_SHARE = 0.2
JOB_ATTRIBUTES = (
    "operation targets samples matched_by formula penalty intercept standardize nuisance missing "
    "folds scoring select per_target fracdask_version"
)
Picture = tuple[str, Callable[..., Any]]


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
        A result of `fit`, `fit_cv` or `score`.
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
    name = next((name for name in ("cv_r2", "r2") if name in dataset), None)
    if name is None:
        raise InputError("A report needs the result of fit, fit_cv or score.")
    if "target" not in dataset.dims:
        raise InputError("The result has lost its targets. Select them with a list.")
    check_destination(file, overwrite, sources_of(dataset))
    # The maps of a lazy result are computed together, and so once.
    lazy = [
        n
        for n, own in dataset.items()
        if own.chunks and not {"regressor", "component"} & {*own.dims}
    ]
    dataset = dataset.assign(dataset[lazy].compute())
    dataset["status"].load()
    # At the weakest penalty, which is least squares if the fit has it.
    levels = {str(dim): dataset[dim].to_numpy() for dim in dataset[name].dims if dim != "target"}
    at = {dim: own.max() if dim == "fraction" else own.min() for dim, own in levels.items()}
    scores = dataset[name].sel(at).compute().where(dataset["status"].to_numpy() == 0)
    ranking = np.argsort(-np.nan_to_num(scores.to_numpy(), nan=-np.inf))
    best = ranking[: min(TOP_TARGETS, int(scores.count()))]
    title = name + "".join(f" at {dim} {value:g}" for dim, value in at.items())
    pictures = _pictures(dataset, name, at, title, scores["target"].to_numpy()[best])

    html = files("fracdask.output").joinpath("report.html").read_text("utf-8")
    template = require("jinja2", "plots").Template(html, autoescape=True)
    attrs = dataset.attrs
    page = template.render(
        sizes=dataset.sizes,
        job={key: _shown(key, attrs[key]) for key in JOB_ATTRIBUTES.split() if key in attrs},
        attrs=attrs,
        counts={status.name: int((dataset["status"] == status).sum()) for status in OUTCOMES},
        notes=list(_notes(dataset)),
        pictures=[(caption, _png(draw)) for caption, draw in pictures],
        title=title,
        top=_top(dataset, scores.isel(target=best), best),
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


def _notes(result: xr.Dataset) -> Iterator[str]:
    if "cv_r2" not in result:
        if "mse" not in result:
            yield "R² is measured on the fitted samples, so it always rises with the fraction."
        return
    yield (
        "cv_r2 is optimistic: the same folds chose the fraction. Publish the score on new data "
        "instead."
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


def _pictures(
    result: xr.Dataset, name: str, at: dict[str, Any], title: str, best: Any
) -> Iterator[Picture]:
    if len(result.attrs.get("singular_values", ())):
        yield "The design's spectrum", partial(_plot_spectrum, result.attrs)
    yield f"Distribution of {title}", partial(plots.plot_distribution, result, name, **at)
    on_grid = has_picture(result)
    if on_grid:
        yield f"Map of {title}", partial(plots.plot_slices, result, name, **at)
    if band_plots.has_shares(result):
        yield "Each band's share", partial(band_plots.plot_bands, result, **at)
        if on_grid:
            yield "Map of the winning band", partial(band_plots.plot_winning_band, result, **at)
    if name == "cv_r2":
        yield "Chosen fractions", partial(plots.plot_distribution, result)
        if on_grid:
            yield "Map of the chosen fractions", partial(plots.plot_slices, result, "best_fraction")
        yield "Cross-validation over targets", partial(plots.plot_cv, result)
        if len(best):
            yield "Cross-validation of the top target", partial(plots.plot_cv, result, best[0])
    elif "coef" in result and len(best):
        yield "Length of the coefficients", partial(plots.plot_length, result)
        yield "Coefficients of the top target", partial(plots.plot_path, result, best[0])


def _plot_spectrum(attrs: dict[str, Any], ax: Any) -> None:
    values = attrs["singular_values"]
    ax.plot(np.linspace(1, max(attrs["rank"], len(values)), len(values)), values, marker=".")
    scale = "log" if attrs["condition_number"] > 30 else "linear"
    ax.set(xlabel="component", ylabel="singular value", yscale=scale)


def _png(draw: Callable[..., Any]) -> str:
    figure = require("matplotlib.figure", "plots").Figure((5.2, 3.6), layout="constrained")
    draw(ax=figure.subplots())
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=110, metadata={"Software": None})
    return base64.b64encode(data.getvalue()).decode()


def _top(result: xr.Dataset, scores: xr.DataArray, best: Any) -> dict[str, list[str]]:
    along = {str(name) for name, own in result.coords.items() if own.dims == ("target",)}
    names = ["target", *sorted(along - {"target", "status"})[:MOST_ANNOTATIONS]]
    if "best_fraction" in result:
        names.append("best_fraction")
    columns = {name: result[name].isel(target=best).to_numpy() for name in names}
    columns[str(scores.name)] = scores.to_numpy()
    return {
        name: [f"{v:.3g}" if values.dtype.kind == "f" else str(v)[:LONGEST_TEXT] for v in values]
        for name, values in columns.items()
    }
