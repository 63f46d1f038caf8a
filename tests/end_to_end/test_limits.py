"""Input past a limit is refused before it has cost much."""

import gzip
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from fracdask import Design, FracdaskError, fit, open_targets
from fracdask.cli.job_file import load_job_file
from fracdask.design.formula import parse


@contextmanager
def refused(message, megabytes):
    tracemalloc.start()
    try:
        with pytest.raises(FracdaskError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def multiplying(form, lines=8):
    aliases = (", ".join([f"*a{i}"] * 9) for i in range(lines))
    return "a0: &a0 {k: 1}\n" + "".join(
        f"a{i}: &a{i} {form % listed}\n" for i, listed in enumerate(aliases, 1)
    )


JOB_FILES = {
    "merge keys": (multiplying("{<<: [%s]}", 7), "merge keys"),
    "aliases": (multiplying("[%s]"), "aliases"),
    "aliases in keys": (multiplying("{[%s]: 1}"), "aliases"),
    "merging itself": ("a: &a {<<: *a}", "merge keys"),
    "repeated text": (f"a: &a {'x' * 10_000}\ntargets: [{'*a, ' * 2000}]", "characters"),
    "a long list": (f"a: [{'1,' * 400_000}]", "has over 200,000 values"),
    "a large file": ("#" * 2**21, "1 MiB"),
}


@pytest.mark.parametrize(("text", "message"), JOB_FILES.values(), ids=JOB_FILES)
def test_job_files(tmp_path, text, message):
    (tmp_path / "job.yaml").write_text(text)
    with refused(message, 20):
        load_job_file(tmp_path / "job.yaml")


def test_ordinary_merge_keys_still_work(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "design: x.csv\n"
        "targets: {source: y.zarr, storage_options: &shared {anon: true}}\n"
        "run: {out: out.zarr, storage_options: {<<: *shared, key: k}}\n"
    )
    assert load_job_file(tmp_path / "job.yaml").run.storage_options == {"anon": True, "key": "k"}


def names(count, sign, prefix="c"):
    return sign.join(f"{prefix}{i}" for i in range(count))


FORMULAS = {
    "1,500 products": " + ".join([names(13, "*")] * 1500),
    "one long product": names(13, "*") + "*c0" * 1500,
    "one long interaction": names(10_000, ":"),
    "a high power": f"({names(40, '+')})^40",
    "dots": " + ".join("." * 10_000),
    "130 by 130 terms": f"({names(130, '+')}) * ({names(130, '+', 'd')})",
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_formulas(formula):
    with refused("expands to more than", 50):
        parse(formula, names(1000, " ").split())


def test_a_long_formula_of_small_products_is_read():
    assert len(parse(" + ".join(f"a{i} * b{i}" for i in range(1500)), []).terms) == 4500


@pytest.mark.parametrize(
    ("formula", "message"),
    [("~ a * b", "a:b gives 16,900 columns"), ("~ name", "'name' gives 30,000 columns")],
)
def test_factors_of_too_many_levels(formula, message):
    rows = np.arange(30_000)
    table = pd.DataFrame({"a": rows % 130, "b": rows // 7 % 130, "name": rows}).map("L{}".format)
    with refused(message, 50):
        Design.from_formula(formula, table, sample_id=False)


def gzipped(path, start, piece, repeats):
    """Members of a gzip file are read as one."""
    path.write_bytes(gzip.compress(start) + gzip.compress(piece) * repeats)
    return path


TABLES = {
    "one cell": (b"", b"1" * 10**6, "row of over 64 MiB"),
    "many cells": (b"", b"1," * 500_000, "row of over 64 MiB"),
    "below good rows": (b"a,b\n" + b"1,2\n" * 100, b"1," * 500_000, "row of over 64 MiB"),
    "long cells": (b"", b"1" * 10**7 + b"\n", "a cell of 131,072 characters"),
    "quoted line ends": (
        b"a,b\n" + b"1,2\n" * 100,
        (b'"' + b"x" * 996 + b'\n",') * 1000,
        "row of over 64 MiB",
    ),
}


@pytest.mark.parametrize("read", [open_targets, Design])
@pytest.mark.parametrize(("start", "piece", "message"), TABLES.values(), ids=TABLES)
def test_600_megabytes_of_text(tmp_path, read, start, piece, message):
    path = gzipped(tmp_path / "y.csv.gz", start, piece, 600_000_000 // len(piece))
    with refused(message, 100):
        read(path)


def test_a_600_megabyte_header(tmp_path):
    start = b"\x93NUMPY\x02\x00" + (600_000_000).to_bytes(4, "little")
    with refused("cannot be read.*header", 20):
        open_targets(gzipped(tmp_path / "y.npy.gz", start, b" " * 10**6, 600))


@pytest.mark.parametrize("separator", [",", "\t", " "])
def test_a_wide_table_is_read(tmp_path, rng, separator):
    """Its lines are longer than the longest cell that Python's csv module takes."""
    design, targets = rng.normal(size=(4, 1)), rng.normal(size=(4, 8000))
    np.savetxt(tmp_path / "y.txt", targets, delimiter=separator)
    np.testing.assert_allclose(fit(design, tmp_path / "y.txt").coef, fit(design, targets).coef)
