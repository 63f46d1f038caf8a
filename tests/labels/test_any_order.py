"""However the inputs are shuffled, named and saved, the result is the clean one or an error."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from cases import assert_close

from fracdask import Design, fit_cv
from fracdask.errors import InputError

SAMPLES = 24
IDS = {
    "text": lambda rng: [f"SRR{n}" for n in rng.choice(9000, SAMPLES, replace=False)],
    "numbers": lambda rng: 1000 + rng.choice(9000, SAMPLES, replace=False),
    "from_0": lambda rng: rng.permutation(SAMPLES),
    "from_1": lambda rng: 1 + rng.permutation(SAMPLES),
    "dates": lambda rng: pd.date_range("2020-01-01", periods=SAMPLES, freq="MS"),
}
NAMES = ["sample_id", "Run", "eid", "geo_accession", "SEQN", "subject", "mouse"]


def pick(rng, options):
    return list(options)[rng.integers(len(options))]


def reordered(rng, frame):
    match pick(rng, ["same", "shuffled", "sorted"]):
        case "shuffled":
            frame = frame.sample(frac=1, random_state=rng)
        case "sorted":
            frame = frame.sort_values(frame.columns[-1])
    return frame if rng.random() < 0.5 else frame.reset_index(drop=True)


def saved(path, write, **options):
    write(path, **options)
    return path


def as_data_array(frame, key, _):
    values = frame.drop(columns=key)
    coords = {key: ("scan", frame[key].to_numpy()), "name": list(values.columns)}
    return xr.DataArray(values.to_numpy(), coords, ("scan", "name"))


CONTAINERS = {
    "frame": lambda frame, key, path: frame,
    "index": lambda frame, key, path: frame.set_index(key),
    "polars": lambda frame, key, path: pl.from_pandas(frame),
    "arrow": lambda frame, key, path: pa.Table.from_pandas(frame),
    "dask": lambda frame, key, path: dd.from_pandas(frame, npartitions=2, sort=False),
    "xarray": as_data_array,
    "csv": lambda frame, key, path: saved(f"{path}.csv", frame.to_csv, index=False),
    "default_csv": lambda frame, key, path: saved(f"{path}.csv", frame.to_csv),
    "tsv": lambda frame, key, path: saved(f"{path}.tsv", frame.set_index(key).to_csv, sep="\t"),
    "parquet": lambda frame, key, path: saved(f"{path}.parquet", frame.to_parquet),
}


def disguised(rng, values, ids, key, path):
    frame = pd.DataFrame(values)
    frame.insert(rng.integers(frame.shape[1] + 1), key, ids)
    return CONTAINERS[pick(rng, CONTAINERS)](reordered(rng, frame), key, path)


def study(rng):
    def columns(*names):
        return {name: rng.normal(size=SAMPLES) for name in names}

    return {
        "design": columns("dose", "age"),
        "targets": columns("TP53", "BRCA1", "MYC"),
        "nuisance": columns("motion"),
        "sample_weight": {"weight": rng.uniform(0.5, 2, SAMPLES)},
        "groups": {"batch": rng.permutation(np.arange(SAMPLES) % 3)},
    }


def fitted(design, targets, groups, formula=False, **options):
    made = Design.from_formula("~ dose + age", design, **options) if formula else None
    return fit_cv(made or Design(design, **options), targets, groups=groups, fractions=[0.5, 1])


def check(rng, tmp_path, name_of):
    inputs, ids = study(rng), IDS[pick(rng, IDS)](rng)
    arrays = {name: pd.DataFrame(values).to_numpy().squeeze() for name, values in inputs.items()}
    given = {
        name: disguised(rng, values, ids, name_of(), tmp_path / name)
        for name, values in inputs.items()
    }
    result, clean = fitted(**given, formula=rng.random() < 0.5), fitted(**arrays)
    assert list(result.regressor.values) == ["dose", "age"]
    assert list(result.target.values) == ["TP53", "BRCA1", "MYC"]
    assert_close(result.coef, clean.coef, 1e-9)
    assert_close(result.cv_score, clean.cv_score, 1e-9)


@pytest.mark.parametrize("seed", range(150))
def test_one_clear_key_always_gives_the_clean_result(tmp_path, seed):
    rng = np.random.default_rng(seed)
    name = pick(rng, NAMES)
    check(rng, tmp_path, lambda: name)


@pytest.mark.slow
def test_renamed_keys_give_the_clean_result_or_an_error(tmp_path):
    refused = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        try:
            check(rng, tmp_path, lambda rng=rng: pick(rng, NAMES))
        except InputError as error:
            refused.append(str(error))
    assert all("sample_id" in message for message in refused)
    assert len(refused) < 60
