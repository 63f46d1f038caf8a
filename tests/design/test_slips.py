import numpy as np
import pandas as pd
import pytest
from cases import assert_same_values

from fracdask import Design, FracdaskError, fit, predict

IDS = pd.Index([f"s{i}" for i in range(30)], name="id")
SHEET = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), IDS, ["age", "bmi", "dose"])


@pytest.mark.parametrize("separator", [",", "\t"])
def test_rows_that_end_in_a_separator_keep_their_names(tmp_path, separator):
    header, rows = SHEET.to_csv(sep=separator).split("\n", 1)
    (path := tmp_path / "a.txt").write_text(header + "\n" + rows.replace("\n", separator + "\n"))
    pd.testing.assert_frame_equal(
        Design(path).to_frame(),
        SHEET,
        check_names=False,
        check_index_type=False,
        check_column_type=False,
    )
    assert_same_values(fit(SHEET[["age"]], path), fit(SHEET[["age"]], SHEET))


@pytest.mark.parametrize("formula", ["~ . - dsoe", "~ age * bmi - age:bim"])
def test_a_mistyped_term_is_not_taken_away_in_silence(formula):
    with pytest.raises(FracdaskError, match="not a column"):
        Design.from_formula(formula, SHEET)


@pytest.mark.parametrize("formula", ["~ . - id - Dose", "~ age * bmi - Age:BMI"])
def test_a_term_is_taken_away_in_any_letter_case(formula):
    assert list(Design.from_formula(formula, SHEET).regressors) == ["age", "bmi"]


def test_flags_in_capitals_are_the_same_levels(tmp_path):
    sheet = SHEET.assign(old=SHEET.age > 0)
    result = fit(Design.from_formula("~ bmi + old", sheet), SHEET)
    sheet.assign(old=np.where(sheet.old, "TRUE", "FALSE")).to_csv(tmp_path / "new.csv")
    assert_same_values(predict(result, tmp_path / "new.csv"), predict(result, sheet))
