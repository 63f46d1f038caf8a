"""The kinds of input that public functions take."""

import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Literal, Protocol, TypeAlias

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike


class Splitter(Protocol):
    def split(self, X: ArrayLike, groups: ArrayLike | None) -> Iterable[tuple[ArrayLike, ...]]: ...


PathLike: TypeAlias = str | os.PathLike[str]
Table: TypeAlias = ArrayLike | pd.DataFrame | pd.Series | xr.DataArray | xr.Dataset | PathLike
Result: TypeAlias = xr.Dataset | PathLike
Folds: TypeAlias = int | Literal["loo", "gcv"] | Splitter | Iterable[tuple[ArrayLike, ArrayLike]]
Hrf: TypeAlias = Literal["canonical", "library"] | ArrayLike | PathLike
Contrast: TypeAlias = str | int | Mapping[Hashable, float]
ByTarget: TypeAlias = ArrayLike | pd.Series | xr.DataArray | xr.Dataset | Mapping[Hashable, float]
BandWeights: TypeAlias = (
    Literal["search", "single"] | ArrayLike | pd.DataFrame | xr.DataArray | Mapping[str, ArrayLike]
)
