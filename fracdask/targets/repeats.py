"""Samples that repeat a condition, and which of the design's rows their mean belongs to."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from fracdask.design.rows import Rows
from fracdask.errors import InputError, a_few
from fracdask.files.patterns import RunFile, counting_order
from fracdask.labels.forms import flat_index
from fracdask.labels.keys import Key, Labels, Role
from fracdask.labels.rule import POSITION
from fracdask.numerics.arrays import Array
from fracdask.targets.partners import Partners, TargetRows, find_partners


class Conditions(NamedTuple):
    names: pd.Index  # sorted
    of_sample: Array

    @classmethod
    def of(cls, labels: Any, what: str) -> "Conditions":
        if np.ndim(labels) != 1:
            raise InputError(f"{what} must be one label for each sample.")
        codes, names = pd.factorize(pd.Index(labels).infer_objects(), sort=True)
        if (codes < 0).any():
            raise InputError(
                f"{what} has no label for sample {np.argmin(codes)} (counting from 0)."
            )
        return cls(flat_index(names), codes)

    @property
    def labels(self) -> Labels:
        return Labels(len(self.names), [Key("average", self.names, Role.LABEL)])

    def averaging(self) -> Any:
        """(condition, sample)."""
        shares, samples = 1 / np.bincount(self.of_sample), np.arange(len(self.of_sample))
        return sparse.csr_array((shares[self.of_sample], (self.of_sample, samples)))

    def partners(self, rows: Rows, join: str) -> Partners:
        """A design without labels has the conditions in sorted order."""
        count = len(self.names)
        means = TargetRows(self.labels, [RunFile(count)], 0, f"means of {count} conditions", "")
        found = find_partners(rows, means, join)
        is_sorted = (np.diff(pd.unique(self.of_sample)) > 0).all()
        is_clear = is_sorted or self.labels.keys[0].is_count or rows.labels.sample_id is False
        names = [name for name in self.names if isinstance(name, str)]
        if found.pairing.name == POSITION and names != sorted(names, key=counting_order):
            raise InputError(
                f"The labels of `average` sort as {a_few(names)}, which is not their counting "
                "order, so the design's rows could be in either. Label them with the conditions."
            )
        if found.pairing.name == POSITION and not is_clear:
            raise InputError(
                "The design has no labels, so it is unclear whether its rows are the conditions "
                "of `average` in sorted order or as they first occur. Label its rows or, if they "
                "are sorted, give it sample_id=False."
            )
        return found
