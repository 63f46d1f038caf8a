"""What the commands print about a result."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from fracdask.design.left_out import in_words
from fracdask.files.location import Location
from fracdask.labels.rule import POSITION
from fracdask.operations.variables import DESCRIPTIONS, OUTCOMES
from fracdask.result.open import how_far, state_of
from fracdask.units import size

TRIALS = "{runs} run(s) at a tr of {tr:g} s, with {noise_components} noise component(s)"
SHOWN_OPTIONS = (
    "penalty",
    "keep",
    "missing",
    "transform",
    "band_weights",
    "cv",
    "scoring",
    "select",
    "per_target",
    "intercept",
    "standardize",
    "nuisance",
)


def _table(lines: Mapping[str, Any]) -> str:
    text = "\n".join(f"{name + ':':<12}{value}" for name, value in lines.items() if value)
    # Labels come from users' files, and must not steer the terminal.
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def _outcome(attrs: Mapping[str, Any]) -> dict[str, str]:
    counts = {status.name: attrs.get(f"count_{status.name}", 0) for status in OUTCOMES}
    design = ""
    if "rank" in attrs:
        text = "{samples:,} samples, rank {rank:,}, condition number {condition_number:.3g}"
        design = text.format_map(attrs)
    absent = attrs.get("absent_chunks")
    return {
        "Design": design,
        "Samples": _matching(attrs.get("matched_by")),
        "Folds": attrs.get("folds", ""),
        "Test": _test(attrs),
        "Trials": TRIALS.format_map(attrs) if "noise_components" in attrs else "",
        "Left out": "; ".join(filter(None, [in_words(attrs), attrs.get("totals_left_out")])),
        "Collinear": attrs.get("collinear_regressors", ""),
        "Status": ", ".join(f"{count:,} {name}" for name, count in counts.items() if count),
        "Absent": f"{absent:,} input chunks were read as the fill value" if absent else "",
    }


def _test(attrs: Mapping[str, Any]) -> str:
    if "permutations" in attrs:
        return (
            "{permutations:,} permutations of blocks of {block:,}, in {runs:,} run(s)".format_map(
                attrs
            )
        )
    if attrs.get("operation") != "contrast":
        return ""
    across = f"across {attrs['groups']:,} groups" if attrs["groups"] else "for independent samples"
    return f"{attrs['of']}, {across}"


def _matching(key: str | None) -> str:
    if key == POSITION:
        return "paired by position, not by label"
    return f"matched by {key}" if key else ""


def closing_summary(
    result: xr.Dataset | xr.DataArray, seconds: float, exported: Sequence[str] = ()
) -> str:
    blocks, reused = result.encoding["blocks"], result.encoding["reused_blocks"]
    done = f"{result.sizes['target']:,} targets in {seconds:.1f} s"
    if reused:
        done += f" ({reused:,} of {blocks:,} blocks were already there)"
    written = {"Result": result.encoding["source"], "Exported": ", ".join(exported)}
    return _table({"Done": done, **_outcome(result.attrs), **written})


def describe_store(path: str) -> str:
    location = Location(path)
    state = state_of(location)
    attrs = dict(state.attrs)
    lines: dict[str, Any] = {"Result": location, "State": "complete"}
    if not state.complete:
        lines["State"] = f"unfinished: {how_far(location, state)}; run the same job to go on"
        attrs = {name: value for name, value in attrs.items() if not name.startswith("count_")}
    if attrs:
        made_by = "fracdask {fracdask_version} {operation}, format {format_version}"
        lines["Made by"] = made_by.format_map(attrs)
    lines["Targets"] = attrs.get("targets")
    lines["Options"] = ", ".join(f"{name}={attrs[name]}" for name in SHOWN_OPTIONS if name in attrs)
    lines |= _outcome(attrs)
    for name, array in state.arrays.items():
        dims = array["dimension_names"]
        if name in DESCRIPTIONS and "target" in dims:
            sizes = ", ".join(f"{dim}: {n:,}" for dim, n in zip(dims, array["shape"], strict=True))
            stored = size(math.prod(array["shape"]) * np.dtype(array["data_type"]).itemsize)
            lines[f"  {name}"] = f" ({sizes}) {array['data_type']}, {stored}"
    return _table(lines)
