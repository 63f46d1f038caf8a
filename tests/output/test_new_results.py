"""Reports and exports of scores, tests and single trials."""

import re

import nibabel
import numpy as np
import pandas as pd
import pytest
from trial_study import simulated

import fracdask


@pytest.fixture
def page(tmp_path):
    def text_of(result):
        fracdask.write_report(result, tmp_path / "report.html", overwrite=True)
        return re.sub(r"base64,[^\"]*", "", (tmp_path / "report.html").read_text())

    return text_of


def image_of(values):
    return nibabel.Nifti1Image(values.T.reshape(5, -1, 2, len(values)), np.eye(4))


def test_a_report_leads_with_the_honest_score_and_marks_the_significant(rng, page):
    matrix = rng.normal(size=(80, 3))
    image = image_of(rng.normal(size=(80, 40)) + 2 * matrix[:, :1] * (np.arange(40) < 4))
    nested = fracdask.nested_cv(
        fracdask.Design.from_bands({"a": matrix[:, :1], "b": matrix[:, 1:]}), image
    )
    assert f"no choice has seen: median {nested.r2.median():.3g}" in page(nested)
    fitted = fracdask.fit(matrix, image, fractions=[0.5, 1])
    for tested in (
        fracdask.score(fitted, matrix, image, permutations=500),
        fracdask.contrast(matrix, image, of=0, groups=None),
    ):
        text, count = page(tested), int(np.atleast_2d(tested.q_value < 0.05)[-1].sum())
        assert f"{count} of 40 tested targets are significant at a false discovery" in text
        assert 4 <= text.count("✓") <= count
        assert "Map of the targets with q" in text
    assert "Map of ceiling_r2" in page(fracdask.noise_ceiling(image, np.arange(80) % 20))


def test_a_contrast_is_exported_as_a_ranked_table(rng, tmp_path):
    x = rng.normal(size=30)
    values = rng.normal(size=(30, 6)) + np.outer(x, [0, 1, 0, 9, -3, 0])
    values[:, 0] = 1
    fracdask.export(
        fracdask.contrast(x, values, of=0, groups=None), ["t", "p_value"], tmp_path / "a.csv"
    )
    assert list(pd.read_csv(tmp_path / "a.csv").target[[0, 1, 2, 5]]) == [3, 4, 1, 0]


def test_residuals_keep_their_image(rng, tmp_path):
    matrix, image = rng.normal(size=(30, 2)), image_of(rng.normal(size=(30, 20)))
    fracdask.residuals(fracdask.fit_cv(matrix, image), matrix, image, out=tmp_path / "left")
    again = fracdask.fit_cv(matrix, tmp_path / "left")
    [file] = fracdask.export(again, "cv_r2", tmp_path / "a.nii")
    np.testing.assert_allclose(nibabel.load(file).get_fdata().ravel(), again.cv_r2)


@pytest.mark.parametrize("kind", ["nii.gz", "func.gii", "dscalar.nii"])
def test_betas_come_with_their_trials(rng, page, tmp_path, kind):
    study, axes = simulated(rng), nibabel.cifti2
    places = axes.BrainModelAxis.from_surface(np.arange(200), 200, "CortexLeft")
    targets = {
        "nii.gz": [image_of(run) for run in study.runs],
        "func.gii": {
            "left": [run[:, :90] for run in study.runs],
            "right": [run[:, 90:] for run in study.runs],
        },
        "dscalar.nii": [
            nibabel.Cifti2Image(run, (axes.SeriesAxis(0, 2, len(run)), places))
            for run in study.runs
        ],
    }[kind]
    result = fracdask.fit_trials(study.events, targets, tr=None if "scalar" in kind else 2)
    files = fracdask.export(result, "beta", tmp_path / f"betas.{kind}")
    trials, events = pd.read_csv(files[-1], sep="\t"), pd.concat(study.events)
    assert list(trials.onset) == list(events.onset)
    assert list(trials.condition.str.lstrip("'").astype(int)) == list(events.trial_type)
    assert list(trials.run) == list(np.arange(64) // 16)
    if kind == "nii.gz":
        np.testing.assert_allclose(nibabel.load(files[0]).get_fdata().reshape(200, 64), result.beta)
        text = page(result)
        for shown in (
            "response shapes",
            "chosen fractions",
            "Map of r2",
            "noise pool",
            "number of noise",
            "before and after",
        ):
            assert shown in text
