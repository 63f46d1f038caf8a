"""Everything along one axis that could say which row is which."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from fracdask.errors import InputError, a_few
from fracdask.labels.forms import counts_as_text, flat_index, is_default_index, is_positional
from fracdask.labels.names import may_be_id, own_name, says_id
from fracdask.options import SampleId

# A list of IDs with a few blanks or repeats is still a list of IDs.
NEARLY_DISTINCT = 0.75
# In a wider table of counts, some column would match any short list of numbers by chance.
MOST_SEARCHED_COLUMNS = 50
OPENING_ROWS = 64


class Role(Enum):
    LABEL = auto()  # an index, a header, or a column that can only be labels
    ROW_NUMBERS = auto()  # an index of numbers that may be IDs, or left over from a sort
    NOTE = auto()  # another column or coordinate that is not fitted
    DATA = auto()  # a column that is fitted, unless it proves to be the key
    USED = auto()  # a column that the user asked for by name


@dataclass(frozen=True, eq=False)
class Key:
    column: Any  # its name as given
    values: pd.Index
    role: Role
    automatic: bool = False  # a count that a library adds unasked
    levels: pd.MultiIndex | None = None  # that its values were joined from
    is_header: bool = False

    @property
    def name(self) -> str:
        return own_name(self.column)

    @property
    def title(self) -> str:
        return "the index" if self.column in (None, "") else repr(str(self.column))

    @cached_property
    def is_number(self) -> bool:
        return self.values.dtype.kind in "biuf"

    @cached_property
    def is_whole(self) -> bool:
        return holds_whole_numbers(self.values)

    @cached_property
    def is_nearly_distinct(self) -> bool:
        opening = self.values[:2000]
        if opening.nunique() < len(opening) / 4:  # spares a pass over a million cells' types
            return False
        return self.values.nunique() >= NEARLY_DISTINCT * len(self.values)

    @cached_property
    def is_count(self) -> bool:
        """0, 1, 2, ... or 1, 2, 3, ..., in any order."""
        if not (self.is_whole and self.values.is_unique and not self.values.hasnans):
            return False
        lowest = self.values.min()
        return lowest in (0, 1) and self.values.max() - lowest == len(self.values) - 1

    @property
    def counts_in_order(self) -> bool:
        return self.is_count and self.values.is_monotonic_increasing

    @property
    def only_counts(self) -> bool:
        """Whether it says no more than the rows' positions do."""
        if self.role is Role.LABEL:
            return False
        return self.automatic or (self.counts_in_order and self.values[0] == 0)

    def among(self, rows: np.ndarray) -> "Key":
        levels = None if self.levels is None else self.levels[rows]
        return replace(self, values=self.values[rows], levels=levels)

    @property
    def is_label(self) -> bool:
        return self.role in (Role.LABEL, Role.ROW_NUMBERS) and not self.only_counts


def holds_whole_numbers(values: Any) -> bool:
    if values.dtype.kind != "f":
        return values.dtype.kind in "iu"
    numbers = np.asarray(values, np.float64)
    numbers = numbers[~np.isnan(numbers)]
    return bool(len(numbers) and (numbers == np.round(numbers)).all())


def _as_index(values: Any) -> pd.Index:
    if getattr(values, "dtype", None) == np.float16:  # pandas has no index of these
        values = values.astype(np.float32)
    if isinstance(getattr(values, "dtype", None), pd.SparseDtype):
        values = np.asarray(values)
    return flat_index(pd.Index(values, tupleize_cols=False))


def index_keys(index: pd.Index | None, *, written: bool = False) -> list[Key]:
    """The keys of an index. If it is `written` in a file, pandas or R may have numbered it."""
    if index is None:
        return []
    if isinstance(index, pd.MultiIndex):
        levels = [index.get_level_values(level) for level in range(index.nlevels)]
        parts = [column_key(level.name or None, level) for level in levels]
        names = ", ".join(key.name for key in parts if key.name)
        return [Key(names, flat_index(index), Role.LABEL, levels=index), *parts]
    if counts_as_text(index):
        index = pd.RangeIndex(len(index), name=index.name)
    key = Key(index.name, flat_index(index), Role.LABEL)
    named = key.name not in ("", "index")
    if key.is_whole and not named:
        automatic = is_default_index(index) or (written and key.counts_in_order)
        return [replace(key, role=Role.ROW_NUMBERS, automatic=automatic)]
    if is_positional(key.values) and (key.name == "sample" or not says_id(key.name)):
        return [replace(key, role=Role.ROW_NUMBERS, automatic=isinstance(index, pd.RangeIndex))]
    return [key]


def column_key(column: Any, values: Any) -> Key:
    """A column or coordinate that is not fitted."""
    key = Key(column, _as_index(values), Role.NOTE)
    if is_leftover_index(key):
        return replace(key, role=Role.ROW_NUMBERS, automatic=key.counts_in_order)
    could_label = not key.is_number or (key.is_whole and says_id(column))
    return replace(key, role=Role.LABEL) if could_label and key.is_nearly_distinct else key


def joined_keys(each: Sequence[Sequence[Key]], sizes: Sequence[int]) -> list[Key]:
    """A key that some items lack is blank there, which no other side will match."""
    by_name = [{key.column: key for key in keys} for keys in each]
    joined = []
    for name in dict.fromkeys(name for keys in by_name for name in keys):
        found = [keys[name] for keys in by_name if name in keys]
        is_label = any(key.role is Role.LABEL for key in found)
        if all(key.only_counts for key in found) or (len(found) < len(each) and not is_label):
            continue
        first, *rest = (
            keys[name].values if name in keys else pd.Index([None] * size)
            for keys, size in zip(by_name, sizes, strict=True)
        )
        key = column_key(name, first.append(rest))
        joined.append(replace(key, role=Role.LABEL if is_label else found[0].role))
    return joined


def is_leftover_index(key: Key) -> bool:
    """The column that `reset_index`, or reading a saved frame back, makes of its index."""
    if key.column in ("index", "level_0"):
        return key.is_count and key.values.min() == 0
    return isinstance(key.column, str) and not key.name and key.is_whole


@dataclass(frozen=True)
class DataColumns:
    """A table's columns of numbers. They are read only if they could be the key."""

    names: pd.Index
    read: Callable[[int], Any]
    whole: Sequence[int] = ()  # those that are known to hold whole numbers
    role: Role = Role.DATA

    @classmethod
    def of(cls, numbers: pd.DataFrame, role: Role) -> "DataColumns":
        whole = whole_columns(numbers.iloc[:OPENING_ROWS].to_numpy(np.float64, na_value=np.nan))
        return cls(numbers.columns, partial(_column_of, numbers), whole, role)

    def searched(self, wanted: Collection[str]) -> list[int]:
        """The positions of the columns that are worth comparing with the other side."""
        count = len(self.names)
        if count <= MOST_SEARCHED_COLUMNS:
            return list(range(count))
        whole = self.whole if len(self.whole) <= MOST_SEARCHED_COLUMNS else ()
        shared = np.flatnonzero(self.names.isin(wanted))[:MOST_SEARCHED_COLUMNS].tolist()
        return sorted({0, 1, count - 1, *whole, *shared, *self.named_like_ids})

    @cached_property
    def named_like_ids(self) -> list[int]:
        if self.names.dtype.kind != "O":
            return []
        return [position for position, name in enumerate(self.names.tolist()) if may_be_id(name)]

    def key(self, position: int) -> Key:
        return Key(self.names[position], _as_index(self.read(position)), self.role)

    def without(self, names: Collection[Any]) -> "DataColumns":
        kept = np.flatnonzero(~self.names.isin(names))
        whole = np.flatnonzero(np.isin(kept, self.whole)).tolist()
        return DataColumns(self.names[kept], partial(_among, self.read, kept), whole, self.role)


def _column_of(frame: pd.DataFrame, position: int) -> pd.Series:
    return frame.iloc[:, position]


def _among(read: Callable[[int], Any], kept: np.ndarray, position: int) -> Any:
    return read(kept[position])


def _in_rows(read: Callable[[int], Any], rows: np.ndarray, position: int) -> Any:
    return _as_index(read(position))[rows]


def whole_columns(opening: np.ndarray) -> list[int]:
    """The columns whose first rows are whole numbers, and not only an indicator's."""
    whole = ((opening == np.round(opening)) | np.isnan(opening)).all(axis=0)
    return np.flatnonzero(whole & (opening > 1).any(axis=0)).tolist()


@dataclass(frozen=True)
class Labels:
    """The keys of one side's rows."""

    size: int
    keys: Sequence[Key] = ()
    data: DataColumns | None = None
    used: Collection[Any] = frozenset()  # data that stays, even as the key
    doubtful: Sequence[Key] = ()  # left out of the fit, which is right only for the key
    sample_id: SampleId = None  # once it is given, `keys` are only those that it names

    @property
    def names(self) -> list[Any]:
        return [*(key.column for key in self.keys), *([] if self.data is None else self.data.names)]

    @property
    def main(self) -> Key | None:
        """The key that names the rows in a result."""
        real = [key for key in self.keys if key.role is Role.LABEL]
        return next(iter(real or [key for key in self.keys if key.is_label]), None)

    @property
    def index(self) -> pd.Index | None:
        return None if self.main is None else self.main.values

    def candidates(self, other: "Labels") -> list[Key]:
        if self.data is None or not (other.keys or other.data):
            return list(self.keys)
        return [*self.keys, *self._data_keys(self.data.searched(other.names))]

    def in_doubt(self) -> list[Key]:
        """The columns of distinct whole numbers that could as well be IDs as measurements."""
        named = [] if self.data is None else self._data_keys(self.data.named_like_ids)
        whole = [key for key in named if key.role is Role.DATA and key.is_whole]
        return [key for key in whole if key.is_nearly_distinct and key.values.max() > 1]

    def _data_keys(self, positions: Iterable[int]) -> list[Key]:
        assert self.data is not None
        keys = map(self.data.key, positions)
        return [replace(k, role=Role.USED) if k.column in self.used else k for k in keys]

    def among(self, rows: np.ndarray) -> "Labels":
        """Those of some rows, in ascending order. Row numbers would then look like IDs."""
        if len(rows) == self.size:
            return self
        labels = [k for k in self.keys if not (k.role is Role.ROW_NUMBERS and k.is_count)]
        some = {key: key.among(rows) for key in (*labels, *self.doubtful)}
        return replace(
            self,
            size=len(rows),
            keys=[some[key] for key in labels],
            data=self.data and replace(self.data, read=partial(_in_rows, self.data.read, rows)),
            doubtful=[some[key] for key in self.doubtful],
        )

    def only_using(self, columns: Collection[Any]) -> "Labels":
        """These labels, for a model that is known to use just these columns."""
        data = self.data and replace(self.data, role=Role.NOTE)
        return replace(self, data=data, used=frozenset(columns), doubtful=())

    def promoted(self, columns: Collection[Any]) -> "Labels":
        """These labels, once some columns of data have proved to be a key."""
        if not columns or self.data is None:
            return self
        found = self._data_keys(np.flatnonzero(self.data.names.isin(columns)))
        keys = [*(replace(key, role=Role.LABEL) for key in found), *self.keys]
        return replace(self, keys=keys, data=self.data.without(columns))

    def declared(self, sample_id: SampleId, what: str) -> "Labels":
        """Only the keys that `sample_id` names."""
        if sample_id is None:
            return self
        if sample_id is False:
            return Labels(self.size, sample_id=False)
        keys = [self._named(name, what) for name in id_names(sample_id)]
        if len(keys) == 1:
            return Labels(self.size, [replace(keys[0], role=Role.LABEL)], sample_id=sample_id)
        levels = pd.MultiIndex.from_arrays([k.values for k in keys], names=id_names(sample_id))
        return Labels(self.size, index_keys(levels), sample_id=sample_id)

    def _named(self, name: str, what: str) -> Key:
        for key in self.keys:
            if str(key.column) == name:
                return key
        columns = [] if self.data is None else [str(column) for column in self.data.names]
        if self.data is not None and name in columns:
            return self.data.key(columns.index(name))
        unnamed = [key for key in self.keys if key.column in (None, "")]
        if name == "index" and unnamed:
            return replace(unnamed[0], automatic=False)
        known = [str(column) for column in self.names if column not in (None, "")]
        offered = a_few([*known, *(["index"] if unnamed else [])], 10) or "none"
        raise InputError(
            f"sample_id is {name!r}, which is not a column or coordinate of {what}. Its choices "
            f"are {offered}."
        )

    def to_index(self) -> pd.Index | None:
        """An index that carries every label, for a table that is derived from this one."""
        levels = [key for key in self.keys if key.role is Role.LABEL]
        if not levels:
            levels = [k for k in self.keys if k.role is Role.ROW_NUMBERS and not k.automatic]
        named = [key.values.rename(key.column or None) for key in levels]
        return pd.MultiIndex.from_arrays(named) if len(named) > 1 else next(iter(named), None)


def id_names(sample_id: SampleId) -> list[str]:
    if sample_id is None or sample_id is False:
        return []
    names = list(sample_id) if isinstance(sample_id, list | tuple) else [sample_id]
    if not names or not all(type(name) in (str, int) for name in names):
        raise InputError(
            f"sample_id must be a column's name, a list of names, or False, not {sample_id!r}."
        )
    return [str(name) for name in names]
