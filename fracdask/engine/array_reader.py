"""The reader of an array that this process already holds."""

from dataclasses import dataclass
from typing import Any

from fracdask.engine.protocols import Access, ReadLog


@dataclass(frozen=True)
class ArrayReader:
    """A NumPy or Dask array whose second axis is `target`."""

    values: Any
    shipped = True

    @property
    def access(self) -> Access:
        lazy = hasattr(self.values, "chunksize")
        per_target = self.values.nbytes // self.values.shape[1]
        return Access(per_target, self.values.chunksize[1] if lazy else 1, copies=2 * lazy)

    def read(self, span: slice, log: ReadLog) -> Any:
        return self.values[:, span]
