"""GCT, GEO, BED, FSL, AFNI and Excel."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fracdask import Design, FracdaskError, fit, open_targets

VALUES = [[0, 1, 2], [1.5, -2, 4], [3, 7, 5]]
FSL = "/NumWaves\t3\n/NumPoints\t3\n/PPheights\t\t1\t1\t1\n\n/Matrix\n0\t1\t2\t\n1.5 -2 4\n3 7 5\n"
AFNI = (
    '# <matrix\n#  ni_dimen = "3"\n#  ColumnLabels = "Run#1Pol#0 ; vis#0 ; aud#0"\n# >\n'
    " 0 1 2\n 1.5 -2 4\n 3 7 5\n# </matrix>\n"
)
GCT = "#1.2\n3\t3\nName\tDescription\t11\t12\t13\na\t1\t0\t1.5\t3\nb\t2\t1\t-2\t7\nc\tx\t2\t4\t5\n"
GEO_ABOVE = '!Series_title\t"t"\n!series_matrix_table_begin\n"ID_REF"\t11\t12\t13\n'
GEO = GEO_ABOVE + "a\t0\t1.5\t3\nb\t1\t-2\t7\nc\t2\t4\t5\n!series_matrix_table_end\n"
BED = (
    "#Chr\tstart\tend\tpid\tgid\tstrand\t11\t12\t13\n1\t5\t6\ta\t7\t-\t0\t1.5\t3\n"
    "1\t7\t8\tb\t7\t-\t1\t-2\t7\nX\t5\t6\tc\t8\t+\t2\t4\t5\n"
)
BY_GENE = [("y.gct", GCT), ("y.txt", GEO), ("y.bed", BED), ("y.tsv", BED)]
BY_GENE += [("y.gct", "#1.2\n3\t3\n" + "".join(GEO.splitlines(True)[2:-1]))]  # no Description


def short(value):
    return str(value)[:12]


def written(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return str(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text", "regressors"),
    [
        ("design.mat", FSL, [0, 1, 2]),
        ("X.xmat.1D", AFNI, ["Run#1Pol#0", "vis#0", "aud#0"]),
        ("x.1D", "# two words\n0.0 1 2\n# more\n1.5 -2 4\n3 7 5\n", [0, 1, 2]),
        *((name, text, ["a", "b", "c"]) for name, text in BY_GENE),
    ],
    ids=short,
)
def test_as_a_design(tmp_path, name, text, regressors):
    design = Design(written(tmp_path, name, text))
    np.testing.assert_array_equal(design.problem.matrix, VALUES)
    assert design.regressors.tolist() == regressors


@pytest.mark.parametrize(("name", "text"), BY_GENE, ids=short)
def test_the_format_fixes_the_samples_and_the_ids(tmp_path, name, text):
    path, x = written(tmp_path, name, text), np.array([1.0, 2, 4])
    for design in (x, pd.Series(x, pd.Index([11, 12, 13], name="id"))[::-1]):
        coef = fit(design, path, fractions=1).coef.squeeze()
        assert coef.target.values.tolist() == ["a", "b", "c"]
        np.testing.assert_allclose(coef, np.polyfit(x, VALUES, 1)[0])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("y.gct", GCT.replace("3\t3", "4\t3"), "declares 4 rows, but has 3"),
        ("y.gct", GCT.replace("3\t3", "3\t2"), "declares 2 samples.*line 3 has 5 in all"),
        ("y.gct", GCT.replace("3\t3\n", ""), "second line must count"),
        ("y.gct", GCT.replace("\t-2\t", "\tlow\t"), "'12' has 'low' in row 1"),
        ("y.txt", GEO.rpartition("!")[0], "truncated.*series_matrix_table_end"),
        ("y.txt", GEO_ABOVE + "!series_matrix_table_end\n", "without values.*supplementary"),
        ("y.txt", "!Series_a\n" * 10_001, "first 10,000 lines"),
        ("y.bed", "chr1\t5\t6\tpeak\t3\n", "not a table of phenotypes"),
        ("x.mat", FSL.replace("Points\t3", "Points\t4"), "declares 4 rows"),
        ("x.mat", FSL.replace("Waves\t3", "Waves\t2"), "line 6 has 3 cells"),
        ("x.con", FSL.replace("Points", "Contrasts"), "FSL's contrasts"),
        ("x.1D", AFNI.replace(" 3 7 5\n", ""), "declares 3 rows, but has 2"),
    ],
    ids=short,
)
def test_faults_are_named(tmp_path, name, text, message):
    for read in (Design, open_targets):
        with pytest.raises(FracdaskError, match=message):
            read(written(tmp_path, name, text))


def test_a_star_picks_columns(tmp_path):
    path = written(tmp_path, "c.tsv", "rot_x\tnote\ttrans_x\ttrans_[y]\n1\t2\t3\t4\n5\t9+\t7\t9\n")
    assert Design(f"{path}:trans_*,rot_*,trans_x").regressors.tolist() == [
        "trans_x",
        "trans_[y]",
        "rot_x",
    ]
    with pytest.raises(FracdaskError, match=r"no column 'csf\*'"):
        Design(f"{path}:rot_*,csf*")


def book(tmp_path, **sheets):
    workbook = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(tmp_path / "book.xlsx")
    return str(tmp_path / "book.xlsx")


def test_sheets_are_named_and_never_guessed(tmp_path):
    path = book(tmp_path, A=[["a", "b", "c"], *VALUES], B=[["dose, in mg"], [1], [2], [4]])
    for read in (Design, open_targets, lambda path: Design(f"{path}:a")):
        with pytest.raises(FracdaskError, match=r"several sheets \('A', 'B'\)"):
            read(path)
    with pytest.raises(FracdaskError, match="no sheet 'C'"):
        open_targets(path, variable="C")
    assert Design(f"{path}:A:c,a").problem.matrix.tolist() == [[2, 0], [4, 1.5], [5, 3]]
    targets = open_targets(f"{path}:A", sample_dim=0)
    coef = fit(f"{path}:B", targets, fractions=1).coef.sel(regressor="dose, in mg")
    np.testing.assert_allclose(coef[0], np.polyfit([1, 2, 4], VALUES, 1)[0])


def test_cells_keep_their_meaning(tmp_path):
    days = [datetime.datetime(2020, 1, day) for day in (1, 2)]
    rows = [["Title"], [], ["date", 'a "b"\nc', "on"], [days[0], 0.125, True], [days[1], 2, False]]
    design = Design(book(tmp_path, A=rows))
    assert design.regressors.tolist() == ['a "b" c', "on"]
    assert design.problem.matrix.tolist() == [[0.125, 1], [2, 0]]
    assert pd.to_datetime(design.samples).tolist() == days


@pytest.mark.parametrize("limit", ["LARGEST_UNPACKED", "MOST_ROWS", "MOST_CELLS"])
def test_the_limits_of_a_workbook(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(f"fracdask.files.tables.excel.{limit}", 2)
    with pytest.raises(FracdaskError, match="limit for Excel"):
        Design(book(tmp_path, A=VALUES))
