"""Values in tables mean what the file says."""

import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cases import assert_close

from fracdask import Design, fit, open_targets
from fracdask.errors import InputError

X = np.random.default_rng(3).normal(size=12)


def test_levels_that_are_the_same_number_stay_two(tmp_path):
    (tmp_path / "x.csv").write_text("clone\n" + "1.1\n1.10\n1.2\n" * 4)
    design = Design.from_formula("~ C(clone)", tmp_path / "x.csv")
    assert list(design.regressors) == ["C(clone)1.1", "C(clone)1.10", "C(clone)1.2"]


@pytest.mark.parametrize("other", ["Café", "café ", unicodedata.normalize("NFD", "café")])
def test_levels_that_look_alike_are_an_error_unless_categorical(other):
    sheet = pd.DataFrame({"g": ["café", "tea", other] * 4})
    with pytest.raises(InputError, match="(?i)levels 'caf.*differ only"):
        Design.from_formula("~ g", sheet)
    assert Design.from_formula("~ g", sheet.astype("category")).shape == (12, 3)


@pytest.mark.parametrize("cells", [["31.12.2020"] * 12, ["90+", *range(11)], ["1,500", *range(11)]])
def test_an_unused_column_cannot_fail(tmp_path, cells):
    pd.DataFrame({"x": X, "unused": cells}).to_csv(tmp_path / "x.csv", index=False)
    assert_close(Design.from_formula("~ x", tmp_path / "x.csv").to_frame().x, X - X.mean(), 1e-12)


def test_a_total_is_left_out_only_if_it_is_the_sum(tmp_path):
    genes = pd.DataFrame(np.outer([1, 2, 4], X), ["a", "b", "c"], [f"s{i}" for i in range(12)])
    genes.loc["Total"] = genes.sum()
    genes.to_csv(tmp_path / "y.csv")
    for source in (genes, tmp_path / "y.csv"):
        result = fit(X, source)
        assert list(result.target.values) == ["a", "b", "c"]
        assert result.attrs["totals_left_out"] == "Total"
    genes.loc["Total"] = X**2
    assert list(fit(X, genes).target.values) == ["a", "b", "c", "Total"]


def test_parquet_columns_keep_their_order(tmp_path):
    columns = [pa.array(slope * X) for slope in range(1, 7)]
    pq.write_table(pa.table(columns, names=list("abacde")), tmp_path / "y.parquet")
    result = fit(X, open_targets(tmp_path / "y.parquet"), fractions=1)
    assert_close(result.coef[0, :, 0], np.arange(1, 7), 1e-12)


def test_complex_columns_are_refused():
    frame = pd.DataFrame({"z": X * 1j, "x": X})
    with pytest.raises(InputError, match="complex"):
        Design(frame)
    with pytest.raises(InputError, match="complex"):
        open_targets(frame)


def test_percentages_are_not_taken_for_an_annotation():
    with pytest.raises(InputError, match="'share'.*numbers as text"):
        open_targets(pd.DataFrame({"y": X, "share": [f"{value:.1%}" for value in X]}))


def test_dates_as_text_are_not_taken_for_levels(tmp_path):
    pd.DataFrame({"day": pd.date_range("2020", periods=12)}).to_csv(tmp_path / "x.csv")
    with pytest.raises(InputError, match="'day' holds dates"):
        Design.from_formula("~ day", tmp_path / "x.csv")
