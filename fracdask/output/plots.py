"""Pictures of a result. Each returns its matplotlib axes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from fracdask.docstrings import documented
from fracdask.errors import InputError, a_few
from fracdask.extras import require
from fracdask.output.chosen import chosen_arrays, refuse_text
from fracdask.output.pictures import draw_map, plain_text
from fracdask.result.grid import grid_dims, grid_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "plot_cv",
    "plot_distribution",
    "plot_length",
    "plot_path",
    "plot_penlmabc",
    "plot_sensitivity",
    "plot_slices",
]

MOST_CURVES, MOST_LABELS = 2000, 12


def axes_or_new(ax: Any) -> Any:
    return ax or require("matplotlib.pyplot", "plots").subplots(layout="constrained")[1]


def _variable(result: xr.Dataset, name: str) -> xr.DataArray:
    if name not in result:
        raise InputError(f"This plot needs {name!r}, but the result has {a_few(result, 12)}.")
    return result[name]


def _level_dim(array: xr.DataArray) -> str:
    if not (dims := [str(dim) for dim in array.dims if dim in ("fraction", "alpha")]):
        raise InputError("This plot needs the result of `fit`, with several fractions or alphas.")
    return dims[0]


def _level_axis(ax: Any, dim: str) -> Any:
    ax.set(xlabel=dim, xscale="log" if dim == "alpha" else "linear")
    return ax


def _one_target(array: xr.DataArray, target: Any) -> xr.DataArray:
    found = np.flatnonzero(array.get_index("target") == target)
    if not len(found):
        raise InputError(
            f"There is no target {target!r}. The first are {a_few(array.get_index('target'))}."
        )
    return array.isel(target=found[0]).compute()


def _some_targets(result: xr.Dataset, name: str) -> xr.DataArray:
    """Fitted targets from a few evenly spread runs, so that few chunks are read."""
    fitted = np.flatnonzero(result["status"].to_numpy() == 0)
    runs = [part[: MOST_CURVES // 10] for part in np.array_split(fitted, 10)]
    return _variable(result, name).isel(target=np.concatenate(runs)).compute()


@documented
def plot_path(result: xr.Dataset, target: Hashable, ax: Axes | None = None) -> Axes:
    """Plot one target's coefficients against the fraction.

    Parameters
    ----------
    result : xarray.Dataset
        Of `fit`.
    target : label
        The target to show.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = fracdask.plots.plot_path(fracdask.fit(X, Y), target=0)
    """
    coef, ax = _one_target(_variable(result, "coef"), target), axes_or_new(ax)
    dim = _level_dim(coef)
    coef = coef.sortby(dim)
    lines = ax.plot(coef[dim], coef)
    largest = np.argsort(-np.abs(coef.to_numpy()).max(axis=0))[:MOST_LABELS]
    names = map(plain_text, coef["regressor"].to_numpy()[largest])
    ax.legend([lines[i] for i in largest], names, fontsize="small")
    ax.set(ylabel="coefficient", title=f"Target {plain_text(target)}")
    return _level_axis(ax, dim)


def _band(ax: Any, values: xr.DataArray, label: str) -> Any:
    dim = _level_dim(values)
    if values.sizes["target"]:
        values = values.sortby(dim).transpose(dim, "target")
        low, middle, high = np.quantile(values.fillna(0), [0.1, 0.5, 0.9], axis=1)
        ax.fill_between(values[dim], low, high, alpha=0.25, label="10% to 90% of targets")
        ax.plot(values[dim], middle, marker=".", label="median")
        ax.legend(fontsize="small")
    ax.set(ylabel=label)
    return _level_axis(ax, dim)


@documented
def plot_length(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot the length of the coefficients against the fraction, over a sample of the targets.

    Parameters
    ----------
    result : xarray.Dataset
        Of `fit`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = fracdask.plots.plot_length(fracdask.fit(X, Y))
    """
    coef = _some_targets(result, "coef").astype(float)
    power = 1 if result.attrs.get("penalty") == "lasso" else 2
    lengths = (abs(coef) ** power).sum("regressor") ** (1 / power)
    return _band(axes_or_new(ax), lengths, "length of the coefficients")


@documented
def plot_cv(result: xr.Dataset, target: Hashable = None, ax: Axes | None = None) -> Axes:
    """Plot a cross-validation curve with its standard errors.

    Parameters
    ----------
    result : xarray.Dataset
        Of `fit_cv`.
    target : label, optional
        By default, the median and range over a sample of the targets.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = fracdask.plots.plot_cv(fracdask.fit_cv(X, Y))
    """
    scores, ax = _variable(result, "cv_score"), axes_or_new(ax)
    dim, scoring = _level_dim(scores), result.attrs.get("scoring", "score")
    if target is None:
        some = _some_targets(result, "cv_score")
        if scoring.startswith("neg"):
            strongest = some.sortby(dim).isel({dim: 0 if dim == "fraction" else -1}, drop=True)
            return _band(ax, some / strongest, "relative held-out error")
        return _band(ax, some, f"held-out {scoring}")
    curve, se = (_one_target(result[name], target).sortby(dim) for name in ("cv_score", "cv_se"))
    ax.errorbar(curve[dim], curve, se, marker=".", capsize=2)
    ax.axvline(float(_one_target(result[f"best_{dim}"], target)), color="grey", linestyle="--")
    ax.set(ylabel=f"held-out {scoring}", title=f"Target {plain_text(target)}")
    return _level_axis(ax, dim)


def _per_target(
    result: xr.Dataset | xr.DataArray, variable: str | None, selection: dict[str, Any]
) -> xr.DataArray:
    if not (isinstance(result, xr.DataArray) or (isinstance(result, xr.Dataset) and variable)):
        raise InputError("Give a result and the name of a variable, or a DataArray along `target`.")
    [array] = chosen_arrays(result, [variable], selection)
    refuse_text([array])
    if others := [dim for dim, size in array.sizes.items() if dim != "target" and size > 1]:
        raise InputError(f"Choose one label along {a_few(others)}, as in fraction=0.3.")
    return array.squeeze([dim for dim in array.dims if dim != "target"], drop=True).compute()


@documented
def plot_distribution(
    result: xr.Dataset | xr.DataArray,
    variable: str = "best_fraction",
    ax: Axes | None = None,
    **selection: Hashable,
) -> Axes:
    """Plot a histogram over the fitted targets.

    Parameters
    ----------
    result : xarray.Dataset or xarray.DataArray
        Any result, or an array that was derived from one.
    variable : str
        Any of the result's along `target`.
    **selection
        One label along each other dimension, such as `fraction=0.3`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = fracdask.plots.plot_distribution(fracdask.fit_cv(X, Y), "cv_r2")
    """
    array, ax = _per_target(result, variable, selection), axes_or_new(ax)
    values = array.to_numpy().astype(float)
    if isinstance(result, xr.Dataset) and "status" in result:
        values = values[result["status"].to_numpy() == 0]
    values = values[np.isfinite(values)]
    if len(values) and np.ptp(values) < 1e-9 * np.abs(values).max():  # too close for any bins
        values[:] = values[0]
    are_fractions = "fraction" in str(array.name) and ((values >= 0) & (values <= 1)).all()
    bins = np.linspace(-0.025, 1.025, 22) if are_fractions else 50
    ax.stairs(*np.histogram(values, bins), fill=True)
    ax.set(xlabel=plain_text(array.name), ylabel="targets")
    return ax


@documented
def plot_slices(
    result: xr.Dataset | xr.DataArray,
    variable: str | None = None,
    ax: Axes | None = None,
    **selection: Hashable,
) -> Axes:
    """Plot a map: a brain's slices in millimetres, latitude and longitude, or any other grid.

    Parameters
    ----------
    result : xarray.Dataset or xarray.DataArray
        Any result, or an array that was derived from one.
    variable : str
        Any of the result's along `target`.
    **selection
        One label along each other dimension, such as `fraction=0.3`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = fracdask.plots.plot_slices(fracdask.fit_cv(X, Y.reshape(60, 2, 4)), "cv_r2")
    """
    grid = grid_of(result)
    levels = (
        {dim: selection.pop(dim) for dim in grid_dims(grid) if dim in selection} if grid else {}
    )
    array, ax = _per_target(result, variable, selection), axes_or_new(ax)
    image = draw_map(array.astype(float), ax, levels)
    ax.figure.colorbar(image, ax=ax, label=plain_text(array.name), shrink=0.7)
    return ax


@documented
def plot_sensitivity(
    x: ArrayLike,
    y: ArrayLike,
    derivatives: ArrayLike,
    line: tuple[float, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot points that are sized and coloured by their derivatives.

    Parameters
    ----------
    x : array
        (sample,)
    y : array
        (sample,)
    derivatives : array
        (sample,)
    line : pair of float, optional
        The intercept and slope of a line to draw.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> ax = fracdask.plots.plot_sensitivity(X[:, 0], Y[:, 0], X[:, 1])
    """
    ax, x, slopes = axes_or_new(ax), np.ravel(x), np.ravel(derivatives)
    largest = np.nanmax(np.abs(slopes)) or 1
    points = ax.scatter(
        x,
        np.ravel(y),
        4 + 120 * np.abs(slopes) / largest,
        slopes,
        cmap="coolwarm",
        vmin=-largest,
        vmax=largest,
        edgecolors="grey",
        linewidths=0.3,
    )
    ax.figure.colorbar(points, ax=ax, label="derivative")
    if line is not None:
        ends = np.array([x.min(), x.max()])
        ax.plot(ends, float(line[0]) + float(line[1]) * ends, color="black")
    return ax


@documented
def plot_penlmabc(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot the error of `cv_penlmabc`, with its bars and both choices.

    Parameters
    ----------
    result : xarray.Dataset
        Of `cv_penlmabc`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> data = {"y": Y[:, 0], "x": X[:, 0]}
    >>> ax = fracdask.plots.plot_penlmabc(fracdask.cv_penlmabc("y ~ x", data))
    """
    ax = axes_or_new(ax)
    ax.errorbar(result["lambda_path"], result["mse"], result["se"], marker=".", ecolor="lightgrey")
    for name, style in (("lambda_min", "-"), ("lambda_1se", "--")):
        ax.axvline(float(result[name]), color="grey", linestyle=style, label=name)
    ax.set(xscale="log", xlabel="lambda", ylabel="held-out mean squared error")
    ax.legend()
    return ax
