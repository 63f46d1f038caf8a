import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cases import OPTIONS, assert_close, assert_same_values, options_for, targets_for
from oracle import Ridge
from refits import MSE, TOLERANCE, fold_scores
from scipy import sparse
from sklearn.model_selection import KFold

import fracdask
from fracdask import Design, FracdaskError, FracdaskWarning, fit, fit_cv, predict, score
from fracdask.numerics.bands.search import default_candidates

WIDTHS = {"tall": (2, 5, 3), "wide": (3, 60, 20)}
CANDIDATES = np.array([[1, 1, 1], [8, 1, 0.1], [0, 1, 0], [3, 0, 1]])
SPLITS = list(KFold(4).split(range(48)))
ALPHAS = [0.03, 1, 30]


def bands_for(rng, kind, samples=48):
    widths = zip("abc", WIDTHS[kind], (1, 0.4, 2), strict=True)
    return {name: scale * rng.normal(size=(samples, width)) + 1 for name, width, scale in widths}


def driven_by_each(rng, bands):
    return np.hstack([targets_for(rng, matrix, 2, 0.5) for matrix in bands.values()])


def oracle_for(bands, weights, options):
    """The plain model of one candidate, and the columns that it has."""
    matrix, each = np.hstack(list(bands.values())), weights / weights.sum()
    each = np.repeat(each, [band.shape[1] for band in bands.values()])
    kept = each > 0
    penalties = options.get("penalty_weights", np.ones(len(each)))[kept] / each[kept]
    return Ridge(matrix[:, kept], **options | {"penalty_weights": penalties}), kept


def check_against_loops(bands, values, options, scoring=MSE, **model):
    design, tolerance = Design.from_bands(bands, **options), TOLERANCE[values.dtype.name]
    model |= {"alphas": ALPHAS, "cv": SPLITS, "scoring": scoring, "band_weights": CANDIDATES}
    result = fit_cv(design, values, **model).compute()
    oracles = [oracle_for(bands, weights, options) for weights in CANDIDATES]
    for target, y in enumerate(values.astype(float).T):
        own, allowed = result.isel(target=target), tolerance * (y.var() if scoring == MSE else 1)
        curves = np.array([fold_scores(o, y, ALPHAS, SPLITS, scoring).mean(0) for o, _ in oracles])
        np.testing.assert_allclose(own.candidate_score, curves.max(axis=1), rtol=0, atol=allowed)
        best = int(own.candidate_score.argmax("candidate"))
        np.testing.assert_allclose(own.cv_score, curves[best], rtol=0, atol=allowed)
        assert_close(own.band_weight, CANDIDATES[best] / CANDIDATES[best].sum(), 1e-7)
        (oracle, kept), coef = oracles[best], np.zeros(design.shape[1])
        coef[kept] = oracle.solve(y, own.best_alpha.item())
        assert_close(own.coef, coef, tolerance)
        assert own.intercept.item() == pytest.approx(
            oracle.offset(y, coef[kept]), abs=10 * tolerance
        )
    return result


@pytest.mark.parametrize("names", [(), *((name,) for name in OPTIONS), OPTIONS], ids="+".join)
@pytest.mark.parametrize(
    ("kind", "keep"), [("tall", "coef"), ("wide", "coef"), ("wide", "compact")]
)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_a_search_equals_loops_over_candidates_and_folds(rng, kind, keep, names, dtype):
    bands = bands_for(rng, kind)
    options = options_for(names, rng, np.hstack(list(bands.values())))
    values = driven_by_each(rng, bands)[:, ::2].astype(dtype)
    result = check_against_loops(bands, values, options, keep=keep)
    assert len(np.unique(result.band_weight, axis=0)) > 1


@pytest.mark.parametrize("scoring", [MSE, "r2", "correlation"])
def test_through_kernels_and_one_factoring(rng, monkeypatch, scoring):
    monkeypatch.setattr("fracdask.numerics.factor.wide.VERY_WIDE_VALUES", 0)
    monkeypatch.setattr("fracdask.numerics.ridge.methods.cheapest", lambda *_: "one factoring")
    bands = bands_for(rng, "wide")
    options = options_for(OPTIONS[2:], rng, np.hstack(list(bands.values())))
    check_against_loops(bands, driven_by_each(rng, bands), options, scoring)


@pytest.mark.parametrize(
    "model",
    [{}, {"per_target": False}, {"select": "1se"}, {"cv": "loo"}, {"missing": "drop"}],
    ids=str,
)
@pytest.mark.parametrize("kind", WIDTHS)
def test_one_band_is_plain_ridge(rng, kind, model):
    matrix = bands_for(rng, kind)["b"]
    values = targets_for(rng, matrix, 6)
    values[3, 0] = np.nan if "missing" in model else 0
    plain = fit_cv(matrix, values, **model)
    assert_same_values(
        fit_cv(Design.from_bands({"b": matrix}), values, **model)[list(plain)], plain
    )


@pytest.mark.parametrize("kind", WIDTHS)
@pytest.mark.parametrize("options", [{}, {"standardize": True}], ids=str)
def test_fit_takes_one_row_of_weights(rng, kind, options):
    bands = bands_for(rng, kind)
    design, y = Design.from_bands(bands, **options), driven_by_each(rng, bands)[:, 0]
    for given, weights in ((None, [1, 1, 1]), ({"c": 1, "a": 3, "b": 0}, [3, 0, 1])):
        result = fit(design, y, fractions=0.4, band_weights=given).isel(fraction=0, target=0)
        oracle, kept = oracle_for(bands, np.array(weights), options)
        coef = oracle.solve(y, result.alpha.item())
        assert_close(result.coef[kept], coef, 1e-9)
        assert not result.coef[~kept].any()
        assert oracle.length(coef) / oracle.length(oracle.solve(y, 0)) == pytest.approx(0.4)
        assert_close(result.band_weight, np.divide(weights, sum(weights)), 1e-12)


def test_the_search_ignores_units_order_and_the_other_targets(rng):
    bands = bands_for(rng, "wide") | {"d": rng.normal(size=(48, 4)), "e": rng.normal(size=(48, 9))}
    values = driven_by_each(rng, bands)
    changed = {
        name: bands[name] * unit for name, unit in zip("ebdca", (1e5, 1, 3, 1e-4, 9), strict=True)
    }
    first, second = (Design.from_bands(own) for own in (bands, changed))
    best, other = fit_cv(first, values), fit_cv(second, values[:, :4])
    assert_close(predict(other, second), predict(best, first)[:, :4], 1e-6)
    assert_close(other.best_fraction, best.best_fraction[:4], 1e-6)


def test_the_search_grows_gently():
    counts = [len(default_candidates(bands)) for bands in range(1, 101)]
    assert counts[:3] == [1, 5, 19]
    assert counts[29] < 130
    assert counts[-1] < 200


def test_single_picks_each_targets_own_band(rng):
    bands = {name: rng.normal(size=(120, 6)) for name in ("conv1", "conv2", "fc")}
    values = driven_by_each(rng, bands)
    best = fit_cv(Design.from_bands(bands), values, band_weights="single")
    assert best.band_weight.idxmax("band").values.tolist() == np.repeat(list(bands), 2).tolist()
    alone = fit_cv(bands["fc"], values, fractions=best.fraction).cv_score.max("fraction")
    assert (best.candidate_score[2] >= alone - 1e-12).all()


def test_one_candidate_for_all(rng):
    bands = bands_for(rng, "tall")
    values = np.hstack([targets_for(rng, bands["b"], 9, 0.5), targets_for(rng, bands["a"], 1, 0.5)])
    best = fit_cv(Design.from_bands(bands), values, band_weights="single", per_target=False)
    plain = fit_cv(bands["b"], values, per_target=False)
    assert (best.band_weight.sel(band="b") == 1).all()
    assert_close(best.coef[:, best.regressor_band == "b"], plain.coef, 1e-9)
    assert_close(best.candidate_score[1], plain.cv_score.max("fraction"), 1e-9)


@pytest.mark.parametrize("kind", WIDTHS)
@pytest.mark.parametrize("model", [fit_cv, fit])
@pytest.mark.parametrize("keep", ["coef", "compact"])
def test_parts_by_band_sum_to_the_whole(rng, kind, model, keep):
    bands, new = bands_for(rng, kind), bands_for(rng, kind, 30)
    result = model(Design.from_bands(bands), driven_by_each(rng, bands), keep=keep)
    design, values = Design.from_bands(dict(reversed(new.items()))), driven_by_each(rng, new)
    whole, parts = (predict(result, design, split=split) for split in (False, True))
    assert_close(parts.sum("band"), whole, 1e-10)
    own = result.coef.isel(regressor=result.regressor_band == "c").values @ new["c"].T
    assert_close(parts.sel(band="c") - result.intercept / 3, own.swapaxes(-1, -2), 1e-10)

    scores = score(result, design, values, split=True)
    assert_close(scores.split_r2.sum("band"), scores.r2, 1e-10)
    # With the right mean, they are the published formula.
    shifted = result.assign(intercept=result.intercept + values.mean(0) - whole.mean("sample"))
    y, parts = (
        xr.DataArray(values - values.mean(0), dims=whole.dims[-2:]),
        parts - parts.mean("sample"),
    )
    expected = (parts * (2 * y - parts.sum("band"))).sum("sample") / (y**2).sum("sample")
    assert_close(score(shifted, design, values, split=True).split_r2, expected, 1e-9)


def test_bands_are_matched_by_their_labels(rng, tmp_path):
    ids = pd.Index([f"s{i}" for i in range(48)], name="id")
    bands = {
        name: pd.DataFrame(own, ids).add_prefix("x") for name, own in bands_for(rng, "tall").items()
    }
    bands["c"].columns = ["u", "v", "w"]
    values = pd.DataFrame(driven_by_each(rng, {"a": bands["a"].values}), ids)
    bands["b"].sample(frac=1, random_state=0).to_csv(tmp_path / "b.csv")
    untidy = bands | {"b": tmp_path / "b.csv", "c": bands["c"][::-1]}
    best = fit_cv(Design.from_bands(untidy), values[::-1])
    assert_same_values(best, fit_cv(Design.from_bands(bands), values))
    assert best.regressor.values[[0, 2, -1]].tolist() == ["a_x0", "b_x0", "w"]
    bare = Design.from_bands({name: own.to_numpy() for name, own in bands.items()})
    turned = Design.from_bands({name: own.iloc[:, ::-1] for name, own in bands.items()})
    assert_close(predict(best, bare), predict(best, turned), 1e-12)
    with pytest.raises(FracdaskError, match="band 'b'"):
        Design.from_bands(bands | {"b": bands["b"].rename({"s3": "t3"})})


def test_a_sorted_result_still_predicts_or_is_refused(rng):
    bands = bands_for(rng, "wide")
    design = Design.from_bands(bands)
    best = fit_cv(
        design, driven_by_each(rng, bands), band_weights={"a": 1e308, "b": [1e308, 1], "c": 1}
    )
    assert_close(predict(best.sortby("regressor"), design), predict(best, design), 1e-12)
    named = Design.from_bands({n: pd.DataFrame(own).add_prefix(n) for n, own in bands.items()})
    with pytest.raises(FracdaskError, match="reordered"):
        predict(fit_cv(named, bands["a"], band_weights="single").sortby("regressor"), design)


def test_a_numeric_key_is_no_regressor(rng):
    ids = 100 + rng.permutation(48)
    sheet = pd.DataFrame({"eid": ids, "x": rng.normal(size=48)})
    values = pd.DataFrame(rng.normal(size=(48, 2)), pd.Index(ids, name="eid"))
    for other in (sheet[::-1].reset_index(drop=True), rng.normal(size=48)):
        design = Design.from_bands({"a": sheet, "b": other})
        best = fit_cv(design, values[::-1])
        assert best.regressor_band.values.tolist() == ["a", "b"]
        assert predict(best, design).shape == (48, 2)


def test_lagged_bands_unstack_into_filters_and_bring_their_runs(rng):
    runs, words = np.arange(48) // 12, pd.DataFrame(rng.normal(size=(48, 2)), columns=["n", "v"])
    bands = {
        "words": fracdask.lagged(words, [1, 2, 4], runs),
        "sound": fracdask.lagged(words.n**2, [1, 2, 4], runs),
    }
    best = fit_cv(Design.from_bands(bands), rng.normal(size=(48, 3)))
    filters = best.coef.set_index(regressor=["feature", "lag"]).unstack("regressor")
    assert filters.sizes == {"target": 3, "feature": 3, "lag": 3}
    assert_close(filters.sel(feature="words_n", lag=4), best.coef.sel(regressor="words_n_lag4"), 0)
    assert best.folds == "4, one for each run"


@pytest.mark.parametrize("standardize", [False, True])
def test_a_formulas_terms_as_bands(rng, standardize):
    sheet = pd.DataFrame({"age": rng.normal(size=60), "group": list("xyzzy") * 12})
    values, options = rng.normal(size=(60, 4)) + sheet[["age"]].values, {"standardize": standardize}
    grouped = {"main": ["age", "group"], "both": "group : age"}
    design = Design.from_formula("~ age * group", sheet, bands=grouped, **options)
    best = fit_cv(design, values, band_weights={"main": 1, "both": 0})
    smaller = fit_cv(Design.from_formula("~ age + group", sheet, **options), values)
    assert_close(best.coef[:, :4], smaller.coef, 1e-8)
    assert_close(predict(best, sheet, split=True).sum("band"), predict(smaller, sheet), 1e-8)
    each = fit_cv(Design.from_formula("~ age * group", sheet, bands=True, **options), values)
    assert each.band.values.tolist() == ["age", "group", "age:group"]


@pytest.mark.parametrize("kind", WIDTHS)
def test_constant_bad_and_sparse_targets(rng, kind):
    design = Design.from_bands(bands_for(rng, kind))
    values = np.column_stack([np.full(48, 4.0), np.full(48, np.nan), rng.normal(size=48)])
    with pytest.warns(FracdaskWarning):
        best = fit_cv(design, values)
    assert best.status.values.tolist() == [1, 2, 0]
    assert not best.coef[0].any()
    assert all(best[name][..., 1].isnull().all() for name in ("candidate_score", "cv_r2"))
    assert best.coef[1].isnull().all() & best.band_weight[1].isnull().all()
    counts = rng.poisson(0.3, (48, 5)).astype(float)
    assert_same_values(fit_cv(design, sparse.csr_array(counts)), fit_cv(design, counts))


def test_a_targets_coordinate_named_band_is_kept(rng):
    power = xr.DataArray(
        rng.normal(size=(48, 2, 3)), {"band": ["alpha", "beta"]}, ["time", "band", "site"]
    )
    best = fit_cv(Design.from_bands(bands_for(rng, "tall")), power)
    assert best.target_band.values.tolist() == ["alpha"] * 3 + ["beta"] * 3
    assert fracdask.to_grid(best.cv_r2).shape == (2, 3)


A, B = np.random.default_rng(0).normal(size=(2, 20, 3))
TWO = Design.from_bands({"a": A, "b": B})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Design.from_bands([A, B]), "by their names"),
        (lambda: Design.from_bands({"a": A, "b": B[:, :0]}), "band 'b' is empty"),
        (lambda: Design.from_bands({"a": A, "b": B[1:]}), "band 'b' has 19 rows"),
        (lambda: Design.from_bands({"a": A, "b": B * np.nan}), "band 'b' has nan"),
        (lambda: fit_cv(Design.from_bands({"a": A, "b": 0 * B + 2}), A), "band 'b' is constant"),
        (lambda: fit_cv(TWO, A, band_weights=[[1, 1], [1, -1]]), "row 1 .* -1.0 for the band 'b'"),
        (lambda: fit_cv(TWO, A, band_weights=[[1, 1], [0, 0]]), "Row 1 .* all zero"),
        (lambda: fit_cv(TWO, A, band_weights=[1, 1, 1]), "each of the 2 bands"),
        (lambda: fit_cv(TWO, A, band_weights={"a": 1, "c": 1}), "the bands are 'a', 'b'"),
        (lambda: fit_cv(TWO, A, band_weights="random"), "search"),
        (lambda: fit_cv(A, A, band_weights="single"), "needs a design with bands"),
        (lambda: fit(TWO, A, band_weights="search"), "needs fit_cv"),
        (lambda: fit(TWO, A, band_weights=np.eye(2)), "one row"),
        (lambda: fit_cv(TWO, A, penalty="lasso"), "lasso is not offered"),
        (lambda: fracdask.sensitivity(TWO, A, of="a_0", fraction=1), "not offered with bands"),
        (lambda: fracdask.at_fractions(fit_cv(TWO, A, keep="compact"), 1), "not offered"),
        (lambda: predict(fit(TWO, A), Design.from_bands({"a": A})), "lacks the band 'b'"),
        (lambda: predict(fit(A, A), A, split=True), "needs a fit with bands"),
        (
            lambda: Design.from_formula(
                "~ a + b", {"a": A[:, 0], "b": B[:, 0]}, bands={"x": ["a"]}
            ),
            "each",
        ),
    ],
)
def test_refused_by_name(call, message):
    with pytest.raises(FracdaskError, match=message):
        call()


def test_mapped_bands_stay_in_a_file(rng, tmp_path, monkeypatch):
    bands = bands_for(rng, "wide")
    values = driven_by_each(rng, bands)
    expected = fit_cv(Design.from_bands(bands), values)
    for module in ("checks", "zarr_file"):
        monkeypatch.setattr(f"fracdask.design.{module}.LARGEST_COPY", 0)
    monkeypatch.setattr("fracdask.numerics.factor.pieces.MAPPED_AT_ONCE", 2000)
    monkeypatch.setattr("fracdask.numerics.factor.wide.VERY_WIDE_VALUES", 0)
    for name, band in bands.items():
        np.save(tmp_path / name, band)
    design = Design.from_bands({name: tmp_path / f"{name}.npy" for name in bands})
    assert design.held_bytes == 0
    assert_same_values(fit_cv(design, values), expected, 1e-8)
