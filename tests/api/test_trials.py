"""Single trials against the method written out slowly, and designs from events."""

import json

import nibabel
import numpy as np
import pandas as pd
import pytest
from cases import assert_same_values
from numpy.testing import assert_allclose
from oracle import project_out
from scipy import stats
from scipy.linalg import block_diag
from trial_study import Literal, shapes_at, simulated

from fracdask import Design, FracdaskWarning, fit_cv, fit_trials, open_result, open_targets
from fracdask.errors import InputError

SHAPES = shapes_at(2.0, [4, 5.5, 7])
FRACTIONS = [0.1, 0.4, 0.7, 0.9, 1]


@pytest.fixture
def study(rng):
    return simulated(rng)


@pytest.mark.parametrize("untidy", [False, True])
def test_it_equals_the_literal_method(study, rng, untidy):
    nuisance = [rng.normal(size=(len(run), 2)) for run in study.runs] if untidy else None
    if untidy:
        study.events[:] = [
            own.assign(session=k // 2).sample(frac=1) for k, own in enumerate(study.events)
        ]
    result = fit_trials(
        study.events, study.runs, tr=2, hrf=SHAPES, fractions=FRACTIONS, nuisance=nuisance
    )
    literal = Literal(study, 2, SHAPES, nuisance and block_diag(*nuisance))
    components = result.noise_component.values[: result.attrs["noise_components"]]
    assert list(result.onset) == list(literal.trials.onset)
    assert list(result.condition) == list(literal.trials.trial_type.astype(str))
    for voxel in range(0, 200, 25):
        for name, expected in literal.fitted(voxel, components, FRACTIONS).items():
            assert_allclose(result[name].isel(target=voxel), expected, 1e-6, 1e-9, err_msg=name)


def test_the_components_and_their_number_are_the_literal_ones(rng):
    study = simulated(rng, voxels=40, lengths=(80, 85, 80))
    result = fit_trials(study.events, study.runs, tr=2, hrf=SHAPES[:, 1])
    literal, pool = Literal(study, 2, SHAPES[:, [1]]), result.noise_pool.values == 1
    series = project_out(literal.confounds, np.vstack(study.runs))[80:165, pool]
    left = np.linalg.svd(series / np.linalg.norm(series, axis=0))[0]
    assert_allclose(
        np.abs(result.noise_component.values[:, 80:165] @ left[:, :10]), np.eye(10), atol=1e-4
    )
    curves = []
    for voxel in np.flatnonzero(~pool):
        betas = [literal.least_squares(voxel, result.noise_component.values[:k]) for k in range(11)]
        curves.append([literal.disagreement(betas[0], own) for own in betas])
    assert_allclose(result.noise_curve, np.median(curves, axis=0), rtol=1e-6)
    gains = result.noise_curve.values[0] - result.noise_curve.values
    assert result.attrs["noise_components"] == min(np.flatnonzero(gains >= gains.max() / 1.05)) > 0


def test_our_own_shapes_are_chosen_without_the_shared_noise(study):
    result = fit_trials(study.events, study.runs, tr=2, denoise=3)
    times = np.arange(0, 60, 2.0)[:, None]
    rise, dip = (
        density.cdf(times * 5 / result.hrf_peak.values)
        - density.cdf((times - 2) * 5 / result.hrf_peak.values)
        for density in (stats.gamma(8, scale=5 / 7), stats.gamma(16))
    )
    ends = np.cumsum([len(run) for run in study.runs])[:-1]
    components = block_diag(*np.split(result.noise_component.values.T, ends))
    literal = Literal(study, 2, rise - dip / 10, components)
    none = result.noise_component.values[:0]
    expected = [literal.prepared(voxel, none)[0] for voxel in range(12)]
    assert result.hrf.values[:12].tolist() == expected


def test_each_step_brings_the_responses_closer_to_the_truth(study):
    def closeness(**options):
        result = fit_trials(study.events, study.runs, tr=2, **options)
        return np.median(stats.pearsonr(result.beta[:100], study.truth[:100], axis=1)[0])

    steps = [
        {"hrf": "canonical", "denoise": False, "fractions": 1},
        {"denoise": False, "fractions": 1},
        {"fractions": 1},
        {},
    ]
    assert (np.diff([closeness(**step) for step in steps]) > 0).all()


def test_onsets_off_the_grid_and_unequal_durations(rng):
    fine = np.arange(0, 200, 0.01)
    events = pd.DataFrame(
        {"onset": 5 + 17.3 * np.arange(9), "duration": rng.uniform(0.5, 8, 9).round(2)}
    )
    events["trial_type"], sizes = list("abc") * 3, rng.normal(size=9)
    shape = stats.gamma.pdf(fine[:5000], 6) - stats.gamma.pdf(fine[:5000], 16) / 6
    boxes = [
        (fine > a - 0.005) & (fine < a + d - 0.005)
        for a, d in zip(events.onset, events.duration, strict=True)
    ]
    responses = np.array([np.convolve(box, shape / shape.sum())[: len(fine)] for box in boxes]).T
    series = (responses / responses.max(axis=0))[::160] @ sizes
    plain = {"hrf": "canonical", "denoise": False, "fractions": 1, "percent": False}
    assert_allclose(fit_trials(events, series, tr=1.6, **plain).beta[0], sizes, atol=2e-3)
    design = Design.from_events([events, events[:2]], tr=1.6, volumes=[125, 40])
    assert_allclose(
        design.to_frame()[:125], responses[::160] @ pd.get_dummies(events.trial_type), atol=2e-3
    )
    assert list(np.bincount(design.runs)) == [125, 40]
    assert not design.to_frame()["c"][125:].any()


def test_dead_and_missing_voxels_get_their_status(study):
    for run in study.runs:
        run[:, 0], run[:, 1] = 0, 37
    study.runs[1][5, 2] = np.nan
    with pytest.warns(FracdaskWarning, match="1 non_finite"):
        result = fit_trials(study.events, [run.astype("f4") for run in study.runs], tr=2)
    assert list(result.status[:4]) == [1, 1, 2, 0]
    assert not result.beta[:2].any()
    assert result.beta[2].isnull().all()
    assert result.beta.dtype == "float32"


def changed(events, **columns):
    return [events[0].assign(**columns), *events[1:]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e, r: (changed(e, onset=e[0].onset + 80), r), "past the end of its run"),
        (lambda e, r: (changed(e, onset=e[0].onset * 1000), r), "milliseconds"),
        (lambda e, r: (changed(e, onset=e[0].onset // 20 * 20), r), "two trials at 0 s"),
        (lambda e, r: (changed(e, duration=500), r), "duration of 500.*milliseconds"),
        (lambda e, r: (e, [r[0] * np.nan, *r[1:]]), "No voxel is finite"),
        (lambda e, r: (changed(e, duration="n/a"), r), "n/a as the duration of row 0"),
        (lambda e, r: ([own.drop(columns="trial_type") for own in e], r), "lacks the column"),
        (lambda e, r: (e[1:], r), "3 table.* of events, but 4 run"),
        (lambda e, r: (e, [run - run.mean(axis=0) for run in r]), "percent=False"),
        (
            lambda e, r: ([own.assign(trial_type=k) for k, own in enumerate(e)], r),
            "Give one fraction",
        ),
        (lambda e, r: (e, [run[:, :8] for run in r]), "noise pool is empty.*wider mask"),
    ],
)
def test_bad_input_is_named(study, change, message):
    with pytest.raises(InputError, match=message):
        fit_trials(*change(study.events, study.runs), tr=2)


def test_a_mask_of_only_responsive_voxels_leaves_no_pool(rng):
    study = simulated(rng, noise=0.2)
    strong = study.truth.mean(axis=1) > 0.8
    with pytest.raises(InputError, match="noise pool is empty"):
        fit_trials(study.events, [run[:, strong] for run in study.runs], tr=2)


def test_without_repeats_the_choices_are_fixed(study):
    events = [own.assign(trial_type=k) for k, own in enumerate(study.events)]
    options = {"tr": 2, "fractions": 0.5, "denoise": 3}
    found = fit_trials(events, study.runs, **options)
    assert_allclose(found.beta, fit_trials(study.events, study.runs, **options).beta)
    assert found.attrs["noise_components"] == 3


def test_skipped_volumes_keep_the_onsets_in_place(study):
    moved = [own.assign(onset=own.onset - 4) for own in study.events]
    expected = fit_trials(moved, [run[2:] for run in study.runs], tr=2)
    assert_allclose(
        fit_trials(study.events, open_targets(study.runs, skip=2), tr=2).beta, expected.beta
    )


def test_stored_on_a_cluster_resumed_and_lazily(rng, client, tmp_path, narrow_blocks):
    study = simulated(rng, voxels=600)
    arguments, options = (study.events, study.runs), {"tr": 2, "hrf": SHAPES}
    expected = fit_trials(*arguments, **options)
    assert_same_values(fit_trials(*arguments, compute=False, **options).compute(), expected)
    assert_same_values(
        fit_trials(*arguments, out=tmp_path / "out", client=client, **options), expected
    )
    for lost in ("_fracdask/receipts/1/0", "beta/c.2.0"):
        (tmp_path / "out" / lost).unlink()
    resumed = fit_trials(*arguments, out=tmp_path / "out", **options)
    assert_same_values(resumed, expected)
    assert resumed.encoding["reused_blocks"] == 2
    assert resumed.attrs["noise_components"] == expected.attrs["noise_components"]


def saved(study):
    for k, (events, run) in enumerate(zip(study.events, study.runs, strict=True)):
        image = nibabel.Nifti1Image((100 * run.T).reshape(10, 5, 4, -1).astype("i2"), np.eye(4))
        image.header.set_xyzt_units("mm", "msec")
        image.header.set_zooms((1, 1, 1, 2000))
        image.to_filename(f"run-{k}_bold.nii.gz")
        events.to_csv(f"run-{k}_events.tsv", sep="\t", index=False)


def test_the_command_takes_tr_from_the_files(study, cli):
    saved(study)
    files = "run-*_events.tsv", "run-*_bold.nii.gz"
    status, printed, _ = cli("trials", *files, "--denoise", 2, "--out", "a.zarr")
    assert (status, "4 run(s) at a tr of 2 s, with 2 noise" in printed) == (0, True)
    whole = [(100 * run).astype("i2") for run in study.runs]
    assert_allclose(
        open_result("a.zarr").beta, fit_trials(study.events, whole, tr=2, denoise=2).beta, atol=1e-4
    )
    assert cli("fit", *files, "--hrf", "canonical", "--cv", 4, "--out", "b.zarr")[0] == 0
    design = Design.from_events(study.events, tr=2, volumes=list(map(len, whole)))
    assert_same_values(open_result("b.zarr"), fit_cv(design, whole), 1e-5)
    with open("run-1_bold.json", "w") as file:
        json.dump({"RepetitionTime": 1.5}, file)
    assert "but 1.5 s in" in cli("trials", *files, "--out", "c.zarr")[2]
    with pytest.raises(InputError, match="another run"):
        fit_trials([f"run-{k}_events.tsv" for k in (1, 0, 2, 3)], files[1], tr=2)
    with pytest.warns(FracdaskWarning, match="tr is 2.1 s, but the header"):
        fit_trials(*files, tr=2.1, denoise=False, hrf="canonical")
    with pytest.raises(InputError, match="must count the skipped"):
        fit_cv(
            Design.from_events(study.events, tr=2, volumes=[88, 98, 93, 88]),
            open_targets(whole, skip=2),
        )
    with pytest.raises(InputError, match="Give `tr`"):
        fit_trials(study.events, study.runs)


def test_a_trial_at_the_edge_and_a_flat_run_spoil_nothing_else(study):
    study.runs[1][:, 7] = 0
    expected = fit_trials(study.events, study.runs, tr=2, denoise=False)
    assert list(np.isnan(expected.beta[7])) == list(expected.run == 1)
    study.events[0].loc[16] = 177, 2, 3
    study.events[0] = study.events[0].astype({"trial_type": int})
    with pytest.warns(FracdaskWarning, match="trial at 177 s, whose beta is therefore NaN"):
        found = fit_trials(study.events, study.runs, tr=2, denoise=False)
    assert found.beta[:, 16].isnull().all()
    assert np.nanmedian(np.abs(found.beta.drop_isel(trial=16).values - expected.beta.values)) < 0.02
