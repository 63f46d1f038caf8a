"""A design and its confounds as a table for each run."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from fracdask import Design, drift, fit, fit_cv, lagged, open_result, open_targets
from fracdask.errors import InputError

LENGTHS = [20, 26, 23]
RUNS = np.repeat([0, 1, 2], LENGTHS)


class Study:
    def __init__(self, rng):
        self.designs = [pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]) for n in LENGTHS]
        self.targets = [rng.normal(size=(n, 4)) for n in LENGTHS]
        self.confounds = []
        for run, number in enumerate((1, 2, 10)):
            table = pd.DataFrame({"trans_x": rng.normal(size=LENGTHS[run])})
            table["trans_x_derivative1"] = table.trans_x.diff()
            for spike in range(run):
                table[f"motion_outlier{spike}"] = (table.index == 7 + spike) * 1
            self.confounds.append(table)
            table.to_csv(f"run{number}_confounds.tsv", sep="\t", index=False, na_rep="n/a")
            self.designs[run].iloc[:, :: (-1) ** run].to_csv(f"run{number}_design.csv")
            np.save(f"run{number}_bold.npy", self.targets[run])
        self.nuisance = block_diag(*(table.fillna(0) for table in self.confounds))

    def by_hand(self, nuisance, rows=slice(None)):
        matrix = np.column_stack([pd.concat(self.designs), nuisance, np.ones(len(RUNS))])
        return np.linalg.lstsq(matrix[rows], np.vstack(self.targets)[rows])[0][:2].T


@pytest.fixture
def study(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Study(rng)


def least_squares(design, targets):
    return fit(design, targets, fractions=1).coef[0]


def test_lists_and_patterns_are_runs(study):
    paths = [f"run{number}_confounds.tsv" for number in (1, 2, 10)]
    arrays = [table.to_numpy() for table in study.designs]
    for matrix, nuisance in [
        ("run*_design.csv", "run*_confounds.tsv"),
        (study.designs, paths),
        (arrays, study.confounds),
    ]:
        design = Design(matrix, nuisance=nuisance)
        assert_allclose(least_squares(design, "run*_bold.npy"), study.by_hand(study.nuisance))
        assert list(design.runs) == list(RUNS)
    formula = Design.from_formula("~ a + b", "run*_design.csv", nuisance=paths)
    assert_allclose(least_squares(formula, study.targets), study.by_hand(study.nuisance))
    assert fit_cv(arrays, np.vstack(study.targets)).attrs["folds"] == "3, one for each run"
    assert_allclose(lagged("run*_design.csv", [1]), lagged(np.vstack(arrays), [1], RUNS))


def test_several_sources_of_nuisance(study, rng):
    pulse, trend = rng.normal(size=len(RUNS)), drift(RUNS, 1)
    moved = block_diag(*(table[["trans_x"]] for table in study.confounds))
    design = Design(study.designs, nuisance=[trend, "run*_confounds.tsv:trans_x", pulse])
    expected = study.by_hand(np.column_stack([trend, moved, pulse]))
    assert_allclose(least_squares(design, study.targets), expected)
    design = Design(study.designs, nuisance=[pulse, study.confounds])
    expected = study.by_hand(np.column_stack([pulse, study.nuisance]))
    assert_allclose(least_squares(design, study.targets), expected)


def test_only_a_difference_may_lack_its_first_value(study):
    whole = pd.concat(study.confounds, join="inner", ignore_index=True)
    design = Design(study.designs, nuisance=whole, runs=RUNS)
    assert_allclose(least_squares(design, study.targets), study.by_hand(whole.fillna(0)))
    study.confounds[1].loc[0, "trans_x"] = np.nan
    with pytest.raises(InputError, match="nan in column 'trans_x of item 1'"):
        Design(study.designs, nuisance=study.confounds)


def test_runs_that_do_not_correspond_are_named(study):
    with pytest.raises(InputError, match="Run 1 has 20 samples in the design, but 23 in the targ"):
        fit(study.designs, study.targets[::-1])
    with pytest.raises(InputError, match="Run 1 has 20 samples in the design, but 23 in the nuis"):
        Design(study.designs, nuisance=study.confounds[::-1])
    Path("run2_bold.npy").rename("run3_bold.npy")
    with pytest.raises(InputError, match="run2_design.csv would go with .*run3_bold.npy"):
        fit("run*_design.csv", "run*_bold.npy")
    with pytest.raises(InputError, match="nuisance has 46 rows"):
        Design(study.designs, nuisance=study.confounds[:2])
    with pytest.raises(InputError, match="Only one of item 0 and item 1 has the column 'b'"):
        Design([study.designs[0], study.designs[1][["a"]]])


def test_the_first_samples_of_each_run_can_be_skipped(study):
    later = pd.Series(RUNS).groupby(RUNS).cumcount().to_numpy() >= 3
    expected = study.by_hand(study.nuisance, later)
    whole = Design(study.designs, nuisance=study.confounds)
    trimmed = Design([own[3:] for own in study.designs], nuisance=study.nuisance[later])
    for design, source in [
        (whole, "run*_bold.npy"),
        (whole, np.vstack(study.targets)),
        (trimmed, "run*_bold.npy"),
    ]:
        result = fit(design, open_targets(source, skip=3), fractions=1)
        assert_allclose(result.coef[0], expected)
        assert result.attrs["left_out_skipped"] == 9
    with pytest.raises(InputError, match="leaves nothing"):
        fit(whole, open_targets(study.targets, skip=20))


def test_skipped_samples_are_not_in_the_z_scores(study):
    found = least_squares(study.designs, open_targets(study.targets, skip=2, zscore_runs=True))
    rest = open_targets([run[2:] for run in study.targets], zscore_runs=True)
    assert_allclose(found, least_squares([own[2:] for own in study.designs], rest))


def test_the_command_takes_them_too(study, cli):
    flags = ["--nuisance", "run*_confounds.tsv", "--drift", 1, "--skip", 2, "--fractions", 1]
    assert cli("fit", "run*_design.csv", "run*_bold.npy", *flags, "--out", "a.zarr")[0] == 0
    later = pd.Series(RUNS).groupby(RUNS).cumcount().to_numpy() >= 2
    expected = study.by_hand(np.hstack([study.nuisance, drift(RUNS, 1)]), later)
    assert_allclose(open_result("a.zarr").coef[0], expected)
    more = ["--out", "b.zarr", "--overwrite", "--export", "r2=run2_confounds.tsv"]
    assert (
        "would change the input" in cli("fit", "run*_design.csv", "run*_bold.npy", *flags, *more)[2]
    )


def test_options_may_name_columns_of_the_table(study, rng):
    table = pd.concat(study.designs, ignore_index=True).assign(Run=RUNS, w=rng.uniform(1, 2, 69))
    targets = np.vstack(study.targets)
    found = fit_cv(Design.from_formula("~ .", table, runs="run", sample_weight="w"), targets)
    plain = Design.from_formula("~ a + b", table, sample_weight=table.w)
    assert_allclose(found.coef, fit_cv(plain, targets, groups="Run").coef)
    with pytest.raises(InputError, match="neither a file nor a column"):
        fit_cv(plain, targets, groups="donor")
