import os
import shutil
import subprocess

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from fracdask import FracdaskError, cv_penlmabc, fit, fit_cv, plots, score, write_report

matplotlib.use("agg")
X = np.random.default_rng(0).normal(size=(40, 3))
VOLUMES = np.random.default_rng(1).normal(size=(40, 6, 5, 3))
HOSTILE = "<script>document.title='ran'</script>$\\bad$"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_plots_draw_the_results_own_values():
    path, best = fit(X, VOLUMES), fit_cv(X, VOLUMES)
    np.testing.assert_array_equal(plots.plot_path(path, 7).lines[1].get_ydata(), path.coef[:, 7, 1])
    lengths = np.median(np.linalg.norm(path.coef, axis=2), axis=1)
    np.testing.assert_allclose(plots.plot_length(path).lines[0].get_ydata(), lengths)
    np.testing.assert_array_equal(plots.plot_cv(best, 7).lines[0].get_ydata(), best.cv_score[:, 7])
    assert plots.plot_distribution(best).patches[0].get_data().values.sum() == 90
    mosaic = plots.plot_slices(path, "r2", fraction=1).images[0].get_array()
    np.testing.assert_array_equal(mosaic[:5, :6], path.r2[-1].values.reshape(6, 5, 3)[..., 0].T)
    with pytest.raises(FracdaskError, match="fraction=0.3"):
        plots.plot_slices(path, "r2")


def test_cv_penlmabc_draws_both_choices():
    result = cv_penlmabc("y ~ x", pd.DataFrame({"x": X[:, 0], "y": X[:, 0] + X[:, 1]}), plot=True)
    assert [line.get_xdata()[0] for line in plt.gca().lines[-2:]] == [
        result.lambda_min,
        result.lambda_1se,
    ]


def test_the_report_warns_of_a_grids_edge_and_of_cv_r2(cli, tmp_path):
    fit_cv(X, VOLUMES, fractions=[0.5, 0.7, 1], out="fit")
    assert cli("report", "fit", "--out", "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert "chose fraction 0.5, the edge of the grid" in page
    assert "cv_r2 is optimistic" in page
    assert cli("report", "fit", "--out", "report.html")[0] == 2


@pytest.mark.parametrize("kind", ["fit", "alphas", "score", "constant"])
def test_reports_of_other_results(tmp_path, kind):
    result = fit(
        X, VOLUMES * (kind != "constant"), **({"alphas": [1, 9]} if kind == "alphas" else {})
    )
    write_report(score(result, X, VOLUMES) if kind == "score" else result, tmp_path / "report.html")
    assert "Map of r2 at" in (tmp_path / "report.html").read_text()


def test_labels_stay_text_in_a_real_browser(tmp_path, need):
    browser = need(shutil.which("chromium"), "this test needs Chromium")
    values = pd.DataFrame({HOSTILE: X[:, 0], "other": VOLUMES[:, 0, 0, 0]})
    write_report(
        fit(pd.DataFrame(X, columns=[HOSTILE, "b", "c"]), values), tmp_path / "report.html"
    )
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (
        os.geteuid() == 0
    )
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}/profile"]
    command = [browser, *flags.split(), *offline, (tmp_path / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=90).stdout
    assert "<title>fracdask report</title>" in page
    assert "&lt;script&gt;document.title" in page
    assert "<script" not in page
