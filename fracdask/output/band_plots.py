"""Pictures of how a result's bands share its targets."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from fracdask.docstrings import documented
from fracdask.errors import InputError
from fracdask.extras import require
from fracdask.output.plots import axes_or_new, plain_text, plot_slices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["plot_bands", "plot_winning_band"]


def has_shares(result: xr.Dataset) -> bool:
    return "band" in result.dims and ("split_r2" in result or "candidate_score" in result)


def _shares(result: xr.Dataset, selection: dict[str, Hashable]) -> tuple[xr.DataArray, str]:
    """(band, target), and NaN for the targets that nothing predicts."""
    if not has_shares(result):
        raise InputError("This plot needs a fit_cv with bands, or its score with split=True.")
    result = result.sel(selection)
    if "split_r2" in result:
        shares, scores, name = result["split_r2"], result["r2"], "part of R²"
    else:
        # A weight depends on its band's units, and its product with the variance does not.
        shares, scores = result["band_weight"] * result["band_variance"], result["cv_r2"]
        shares, name = shares / shares.sum("band"), "share of the weighted variance"
    if shares.ndim > 2:
        raise InputError("Select one fraction or alpha for this plot, as with fraction=0.3.")
    return shares.where(scores > 0).transpose("band", "target").compute(), name


@documented
def plot_bands(result: xr.Dataset, ax: Axes | None = None, **selection: Hashable) -> Axes:
    """Plot each band's mean share, over the targets whose held-out R² is positive.

    Parameters
    ----------
    result : xarray.Dataset
        Of `fit_cv` with bands, or of `score` with `split`.
    **selection
        One label along each other dimension, such as `fraction=0.3`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> best = fracdask.fit_cv(fracdask.Design.from_bands({"a": X[:, :2], "b": X[:, 2:]}), Y)
    >>> ax = fracdask.plots.plot_bands(best)
    """
    shares, name = _shares(result, selection)
    ax, count = axes_or_new(ax), int(shares[0].count())
    names = [plain_text(band) for band in shares["band"].to_numpy()]
    ax.barh(np.arange(len(names)), shares.sum("target") / max(count, 1), tick_label=names)
    ax.set(xlabel=f"mean {name}, over {count:,} targets")
    ax.invert_yaxis()
    return ax


@documented
def plot_winning_band(result: xr.Dataset, ax: Axes | None = None, **selection: Hashable) -> Axes:
    """Map the band with the largest share, at the targets whose held-out R² is positive.

    Parameters
    ----------
    result : xarray.Dataset
        Of `fit_cv` with bands, or of `score` with `split`, for targets on a grid.
    **selection
        One label along each other dimension, such as `fraction=0.3`.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> design = fracdask.Design.from_bands({"a": X[:, :2], "b": X[:, 2:]})
    >>> ax = fracdask.plots.plot_winning_band(fracdask.fit_cv(design, Y.reshape(60, 2, 4)))
    """
    shares = _shares(result, selection)[0]
    winners = np.where(shares[0].notnull(), shares.fillna(0).to_numpy().argmax(axis=0), np.nan)
    ax = plot_slices(result[["target"]].assign(winner=("target", winners)), "winner", ax)
    image, count = [*ax.images, *ax.collections][-1], len(shares)
    colours = require("matplotlib", "plots").colormaps["tab10" if count <= 10 else "turbo"]
    image.set_cmap(colours.resampled(count))
    image.set_clim(-0.5, count - 0.5)
    names = [plain_text(band) for band in shares["band"].to_numpy()]
    image.colorbar.set_ticks(range(count), labels=names)  # type: ignore[union-attr]
    image.colorbar.set_label("")  # type: ignore[union-attr]
    return ax
