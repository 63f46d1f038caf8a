"""One command for each of the real data sets, as they are stored."""

import warnings

import anndata
import nibabel
import numpy as np
import pandas as pd
import pytest
from cases import assert_close, assert_same_values
from oracle import Ridge

from fracdask import Design, fit, fit_cv, lagged, open_result


def test_haxby_runs_to_an_r2_map(cli, data):
    haxby = data / "haxby"
    runs = sorted((haxby / "runs").glob("*_bold.nii.gz"))
    options = ["--drift", "2", "--fractions", "1", "--out", "fit.zarr", "--export", "r2=r2.nii.gz"]
    assert (
        cli("fit", haxby / "design.csv", *runs, "--mask", haxby / "mask.nii.gz", *options)[0] == 0
    )
    written, given = nibabel.load("r2.nii.gz"), nibabel.load(runs[0])
    assert written.shape == given.shape[:3]
    np.testing.assert_array_equal(written.affine, given.affine)
    np.testing.assert_allclose(written.get_qform(), given.get_qform())
    r2 = written.get_fdata()[nibabel.load(haxby / "mask.nii.gz").get_fdata() > 0]
    assert [np.median(r2), r2.max()] == pytest.approx([0.06535, 0.60508], abs=1e-5)


def test_haxby_job_file_with_lags_and_zscoring(cli, data, tmp_path):
    samples, design = (pd.read_csv(data / "haxby" / name) for name in ("samples.csv", "design.csv"))
    stimuli = pd.get_dummies(samples["stimulus"]).drop(columns="rest")
    np.testing.assert_array_equal(lagged(stimuli, range(4), samples["run"])[design.columns], design)
    stimuli.to_csv("stimuli.csv", index=False)
    (tmp_path / "job.yaml").write_text(f"""
design: {{matrix: stimuli.csv, lags: [0, 1, 2, 3], drift: 2}}
targets: {{source: "{data}/haxby/runs/run*_bold.nii.gz", zscore: true}}
model: {{groups: "{data}/haxby/samples.csv:run"}}
run: {{out: fit.zarr, export: {{cv_r2: cv_r2.csv}}}}
""")
    assert "530 ok, 270 constant" in cli("run", "job.yaml")[1]
    assert pd.read_csv("cv_r2.csv")["cv_r2"].max() > 0.5


@pytest.mark.parametrize("variable", ["X", "raw"])
def test_pbmc68k_from_its_h5ad(cli, data, variable):
    path = data / "pbmc68k/pbmc68k_reduced.h5ad"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cells = anndata.read_h5ad(path)
    design = cells.obs[["percent_mito", "n_counts", "S_score"]].astype(float)
    design[::-1].to_csv("design.csv")
    assert cli("fit", "design.csv", path, "--variable", variable, "--out", "fit.zarr")[0] == 0
    result = open_result("fit.zarr")
    assert result.target.values.tolist() == cells.var_names.tolist()
    values = cells.X if variable == "X" else cells.raw.X.toarray()
    assert_same_values(result, fit(design.to_numpy(), values), 1e-5)


def test_airway_from_its_csv(cli, data):
    samples = pd.read_csv(data / "airway/samples.csv", index_col="id")
    design = pd.get_dummies(samples[["dex", "celltype"]], dtype=int)
    design[::-1].to_csv("design.csv")
    out = cli("fit", "design.csv", data / "airway/counts.csv", "--out", "fit.zarr")[1]
    assert "33,469 ok, 30,633 constant" in out
    gene = open_result("fit.zarr").sel(target="ENSG00000152583", fraction=0.5).compute()
    counts = pd.read_csv(data / "airway/counts.csv", index_col=0).loc["ENSG00000152583"]
    assert_close(gene.coef, Ridge(design).solve(counts[design.index], gene.alpha.item()), 1e-9)


def test_a_shuffled_airway_sheet_gives_the_same_coefficients(cli, data):
    sheet = data / "airway/samples.csv"
    pd.read_csv(sheet).sample(frac=1, random_state=0).to_csv("shuffled.csv")
    model = [data / "airway/counts.csv", "--formula", "~ dex + celltype", "--fractions", "0.5"]
    assert "matched by id" in cli("fit", "shuffled.csv", *model, "--out", "shuffled.zarr")[1]
    assert cli("fit", sheet, *model, "--out", "original.zarr")[0] == 0
    assert_same_values(open_result("shuffled.zarr").coef, open_result("original.zarr").coef)


def test_brauer_with_missing_values_equals_each_gene_alone(cli, data):
    path = data / "brauer2007/expression.csv"
    table = pd.read_csv(path)
    names = table.columns[4:]
    design = (
        pd.get_dummies(names.str[0], dtype=float)
        .set_axis(names)
        .assign(rate=names.str[1:].astype(float))
    )
    design.to_csv("design.csv")
    assert cli("fit", "design.csv", path, "--missing", "drop", "--out", "fit.zarr")[0] == 0
    result = open_result("fit.zarr").compute()
    assert result.YORF.values.tolist() == table["YORF"].tolist()
    values = table[names].to_numpy(float)
    gapped = np.flatnonzero(np.isnan(values).any(axis=1))
    assert (len(gapped), result.sizes["target"]) == (359, 5536)
    for gene in [0, *gapped]:
        rows = np.isfinite(values[gene])
        own, alone = result.isel(target=[gene]), fit(design[rows], values[gene, rows])
        lost = ~design[rows].any().to_numpy()
        assert own.n_samples.item() == rows.sum()
        assert_same_values(own.drop_vars("n_samples"), alone.assign(coef=alone.coef.where(~lost)))


def test_brauer_scores_alike_in_file_order_and_shuffled(data):
    table = pd.read_csv(data / "brauer2007/expression.csv").dropna().iloc[:, 4:]
    sheet = pd.DataFrame({"id": table.columns, "nutrient": table.columns.str[0]})
    sheet["rate"] = table.columns.str[1:].astype(float)
    medians = [
        fit_cv(Design.from_formula("~ nutrient + rate", rows), table).cv_r2.median().item()
        for rows in (sheet, *(sheet.sample(frac=1, random_state=seed) for seed in range(5)))
    ]
    # With 36 samples, two shuffles can differ from each other by 0.07.
    assert abs(np.mean(medians[1:]) - medians[0]) < 0.05


def test_five_folds_of_haxby_score_like_leaving_each_run_out(cli, data):
    haxby = data / "haxby"
    command = ["fit", haxby / "design.csv", haxby / "runs/run*_bold.nii.gz", "--drift", "2"]
    assert "5, of whole runs" in cli(*command, "--cv", "5", "--out", "five")[1]
    assert cli(*command, "--groups", f"{haxby}/samples.csv:run", "--out", "each")[0] == 0
    five, each = (open_result(name).compute() for name in ("five", "each"))
    fitted = five.status == 0
    assert abs(five.cv_r2[fitted].median() - each.cv_r2[fitted].median()) < 0.01
    assert five.cv_r2.max() < each.cv_r2.max() + 0.05
