import gzip

import numpy as np
import pytest

from fracdask import Design, FracdaskError

VALUES = [[1.5, -2.0], [0.25, 1200.5], [3.0, 7.0]]
CLEAN = "age,dose\n1.5,-2\n0.25,1200.5\n3,7\n"


def design(tmp_path, text, name="design.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return Design(tmp_path / name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Study of doses, spring term, final\n\n" + CLEAN,
        "# made by the scanner\n" + CLEAN,
        "Study;;\n;;\nage;dose;\n1,5;-2;\n;;\n0,25;1.200,5;\n3;7;\n;;\n",
        'age,dose\n"1.5",−2\n.25,"1,200.5"\n3e0,+7\n\n\n',
        ",age,dose\n0,1.5,-2\n1,0.25,1200.5\n2,3,7\n",
        '"","age","dose"\n"1",1.5,-2\n"2",0.25,1200.5\n"3",3,7\n',
    ],
)
def test_spellings_of_one_table(tmp_path, text):
    read = design(tmp_path, text)
    np.testing.assert_array_equal(read.problem.matrix, VALUES)
    assert read.regressors.tolist() == ["age", "dose"]
    assert read.samples is None


@pytest.mark.parametrize(
    ("header", "labels"),
    [("name,", "abc"), (",", "abc"), ("", "abc"), ("subject_id,", [7, 5, 9]), ("ID,", [1, 2, 3])],
)
def test_a_first_column_of_ids_labels_the_samples(tmp_path, header, labels):
    rows = [f"{label},{row}" for label, row in zip(labels, CLEAN.splitlines()[1:], strict=True)]
    read = design(tmp_path, "\n".join([header + "age,dose", *rows]))
    np.testing.assert_array_equal(read.problem.matrix, VALUES)
    assert read.samples.tolist() == list(labels)


def test_no_header_one_column_and_compression(tmp_path):
    bare = design(tmp_path, " 1.5  -2\n0.25 1200.5\n3 7\n", "motion.txt")
    np.testing.assert_array_equal(bare.problem.matrix, VALUES)
    assert design(tmp_path, "age\n1,5\n0,25\n").problem.matrix.tolist() == [[1.5], [0.25]]
    packed = design(tmp_path, gzip.compress(CLEAN.encode()), "design.csv.gz")
    np.testing.assert_array_equal(packed.problem.matrix, VALUES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("age,dose\n", "no rows"),
        (CLEAN.replace("0.25", "n/a"), "column 'age', row 1"),
        (CLEAN.replace("0.25", "NA"), "column 'age', row 1"),
        (CLEAN.replace("0.25", "O.25"), "'age' has 'O.25' in row 1"),
        ("age;dose\n1,500;2\n2,250;3\n", "'1,500'.*decimal mark"),
        ("age,subject_id\n1.5,4\n2.5,4\n", "'subject_id'.*looks like an ID"),
        ("subject,age\n4,1.5\n4,2.5\n", "'subject'.*looks like an ID"),
        (CLEAN + "1,2,3,4\n" + "1,2\n" * 9, "line 5 has 4 cells"),
        (CLEAN + "4,5\n" * 9 + "6", "line 14 has 1 cells.*truncated"),
        (CLEAN + "4,5\n" * 9 + '"6,5"', "line 14 has 1 cells"),
        (CLEAN + "4,5.2\0\0", "zero bytes"),
        (CLEAN.replace("0.25", "1_2"), "'age' has '1_2' in row 1"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, text, message):
    with pytest.raises(FracdaskError, match=message):
        design(tmp_path, text)


def test_a_pickle_is_never_loaded(tmp_path):
    np.save(tmp_path / "design.npy", np.array([{}], object))
    with pytest.raises(FracdaskError, match="cannot be read"):
        Design(tmp_path / "design.npy")


def test_an_id_column_may_stand_anywhere_and_columns_can_be_picked(tmp_path):
    read = design(tmp_path, "age,subject_id,dose\n1.5,4,1\n2.5,5,0\n")
    assert (read.regressors.tolist(), read.samples.tolist()) == (["age", "dose"], [4, 5])
    picked = Design(f"{tmp_path}/design.csv:dose")
    assert (picked.regressors.tolist(), picked.samples.tolist()) == (["dose"], [4, 5])


def test_numbers_keep_every_digit_across_pieces(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("fracdask.files.tables.text.CELLS_AT_ONCE", 1)
    values = rng.normal(size=(200, 2)) * 1e-3
    rows = [f"NA{row},{a!r},{b!r}" for row, (a, b) in enumerate(values.tolist())]
    read = design(tmp_path, "\n".join(["name,age,dose", *rows]))
    np.testing.assert_array_equal(read.problem.matrix, values)
    assert read.samples[-1] == "NA199"


def test_quotes_may_hold_separators_and_line_ends(tmp_path):
    labels = ['"a,b"', "5'11\"", '"two\nlines"', '"say ""c"""', *"defghijk"]
    read = design(tmp_path, "name,age\n" + "".join(f"{label},1.5\n" for label in labels))
    assert read.samples[:4].tolist() == ["a,b", "5'11\"", "two\nlines", 'say "c"']


def test_a_column_that_is_blank_at_first_is_not_dropped(tmp_path):
    with pytest.raises(FracdaskError, match="nan in column"):
        design(tmp_path, "1.5,,2.5\n" * 70 + "1.5,3.5,2.5\n")
