"""Which pictures the report draws for each kind of result."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from fracdask.output import band_plots, plots
from fracdask.output.pictures import has_picture

Picture = tuple[str, Callable[..., Any]]
LEVEL = 0.05  # of the false discovery rate
MOST_POINTS = 4000


def pictures_of(
    result: xr.Dataset, name: str, at: dict[str, Any], title: str, best: Any
) -> Iterator[Picture]:
    if len(result.attrs.get("singular_values", ())):
        yield "The design's spectrum", partial(_plot_spectrum, result.attrs)
    yield f"Distribution of {title}", partial(plots.plot_distribution, result, name, **at)
    on_grid = has_picture(result)
    if on_grid:
        yield f"Map of {title}", partial(plots.plot_slices, result, name, **at)
    if "q_value" in result:
        yield (
            "Distribution of the p-values",
            partial(plots.plot_distribution, result, "p_value", **at),
        )
        significant = result[name].where(result["q_value"] < LEVEL)
        if on_grid and significant.sel(at).notnull().any():
            yield (
                f"Map of the targets with q < {LEVEL}",
                partial(plots.plot_slices, significant, **at),
            )
    if "beta" in result:
        yield from _of_trials(result, on_grid)
    if "fold" not in result.dims and band_plots.has_shares(result):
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


def _of_trials(result: xr.Dataset, on_grid: bool) -> Iterator[Picture]:
    shapes = result["hrf"].where(result["hrf"] >= 0)
    if "hrf_peak" in result:
        peaks = result["hrf_peak"].to_numpy()[result["hrf"].to_numpy()]
        shapes = shapes.copy(data=peaks).where(shapes.notnull()).rename("seconds to the peak")
    maps = {"the response shapes": shapes, "the chosen fractions": result["best_fraction"]}
    if "noise_component" in result:
        maps["the noise pool"] = result["noise_pool"]
    for what, values in maps.items():
        draw = plots.plot_slices if on_grid else plots.plot_distribution
        yield f"{'Map' if on_grid else 'Distribution'} of {what}", partial(draw, values)
    if "noise_curve" in result:
        yield "Disagreement by the number of noise components", partial(_plot_curve, result)
    if result["reliability"].fillna(0).any():
        yield "Reliability of the repeats, before and after", partial(_plot_reliability, result)


def _plot_curve(result: xr.Dataset, ax: Any) -> None:
    curve, chosen = result["noise_curve"].to_numpy(), int(result["n_components"])
    ax.plot(curve, marker=".")
    ax.plot(chosen, curve[chosen], "o", label=f"chosen: {chosen}")
    ax.set(xlabel="components", ylabel="median disagreement")
    ax.legend()


def _plot_reliability(result: xr.Dataset, ax: Any) -> None:
    some = result.isel(target=slice(None, None, -(-result.sizes["target"] // MOST_POINTS)))
    ax.scatter(some["reliability_before"], some["reliability"], s=4, alpha=0.4)
    ax.axline((0, 0), slope=1, color="0.4", linewidth=1)
    ax.set(xlabel="least squares", ylabel="all steps")


def _plot_spectrum(attrs: dict[str, Any], ax: Any) -> None:
    values = attrs["singular_values"]
    ax.plot(np.linspace(1, max(attrs["rank"], len(values)), len(values)), values, marker=".")
    scale = "log" if attrs["condition_number"] > 30 else "linear"
    ax.set(xlabel="component", ylabel="singular value", yscale=scale)
