import doctest
import inspect
import re
import subprocess
import sys
from dataclasses import fields

import matplotlib
import numpy as np
import pytest
import typer

import fracdask
from fracdask import options
from fracdask.cli import job_file
from fracdask.cli.main import app

matplotlib.use("agg")

INPUTS = {"self", "design", "targets", "result", "matrix", "table", "source", "events"}
PUBLIC = {name: getattr(fracdask, name) for name in fracdask.__all__}
PUBLIC |= {name: it for name, it in vars(fracdask.plots).items() if name.startswith("plot_")}
PUBLIC["from_formula"] = fracdask.Design.from_formula
PUBLIC["from_events"] = fracdask.Design.from_events
PUBLIC["from_bands"] = fracdask.Design.from_bands
PUBLIC = {n: it for n, it in PUBLIC.items() if callable(it) and not n.startswith("Fracdask")}
DEFAULTS = {o.name: o.default for g in options.Options.__subclasses__() for o in fields(g)}
DESIGN = [fracdask.Design, fracdask.Design.from_formula, fracdask.Design.from_events]
DERIVATIVES = [fracdask.sensitivity, fracdask.influence, fracdask.directional_derivative]
SCORES = [fracdask.nested_cv, fracdask.contrast, fracdask.noise_ceiling]
# The left side is spelled as the right one outside Python.
SPELLED = {"zscore_runs": {"zscore"}, "compute": set(), "formula": {"formula", "lags", "drift"}}


def parameters(*functions):
    every = (p for f in functions for p in inspect.signature(f).parameters.values())
    return {p.name: p for p in every if p.name not in INPUTS and p.kind != p.VAR_KEYWORD}


def written(*functions):
    return set().union(*(SPELLED.get(name, {name}) for name in parameters(*functions)))


@pytest.mark.parametrize(
    ("command", "functions", "of_design"),
    [
        ("fit", [*DESIGN, fracdask.open_targets, fracdask.fit, fracdask.fit_cv], ()),
        ("sensitivity", [*DESIGN, fracdask.open_targets, *DERIVATIVES], ()),
        ("score", [fracdask.open_targets, fracdask.score], options.FOR_SCORE),
        ("nested", [*DESIGN, fracdask.open_targets, fracdask.nested_cv], ()),
        ("contrast", [*DESIGN, fracdask.open_targets, fracdask.contrast], ()),
        ("residuals", [fracdask.open_targets, fracdask.residuals], options.FOR_SCORE),
        ("ceiling", [fracdask.open_targets, fracdask.noise_ceiling], ()),
        ("predict", [fracdask.predict], options.FOR_PREDICT),
    ],
)
def test_a_command_has_the_options_of_its_functions(command, functions, of_design):
    flags = {flag.name for flag in typer.main.get_command(app).commands[command].params}
    expected = written(*functions) | set(of_design) - INPUTS
    if "runs" in expected:
        expected.add("design_missing")
    if command not in ("fit", "nested", "contrast"):
        expected.discard("missing")
    assert flags - INPUTS - {"export", "workers", "dry_run"} == expected


@pytest.mark.parametrize(
    ("section", "functions"),
    [
        (job_file.DesignSection, DESIGN),
        (job_file.TargetsSection, [fracdask.open_targets]),
        (
            job_file.ModelSection,
            [fracdask.fit, fracdask.fit_cv, fracdask.score, *SCORES, fracdask.fit_trials],
        ),
        (job_file.ContrastSection, DERIVATIVES),
    ],
)
def test_a_job_file_has_the_options_of_the_functions(section, functions):
    run = job_file.RunSection.model_fields.keys() - {"cluster", "export"}
    assert run == written(fracdask.predict) - {"split"}
    run |= {"join"} if section is job_file.ContrastSection else set()  # the model's has it
    if section is job_file.ModelSection:
        run |= {"tr", "hrf", "nuisance"}  # the design's has them
    assert (
        section.model_fields.keys() - INPUTS - run - {"sensitivity", "function"}
        == written(*functions) - run
    )


def test_signatures_have_the_defaults_of_the_definitions():
    assert list(options.RunKeywords.__annotations__) == [o.name for o in fields(options.RunOptions)]
    for function in [*DESIGN, *DERIVATIVES, fracdask.open_targets, fracdask.fit, fracdask.fit_cv]:
        for name, parameter in parameters(function).items():
            default = getattr(options.DesignOptions, name, DEFAULTS[name])
            default = default if function in DESIGN else DEFAULTS[name]
            default = "canonical" if name == "hrf" else default
            assert parameter.default in (default, parameter.empty), name


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_has_every_parameter_and_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = inspect.getdoc(PUBLIC[name])
    entries = re.findall(r"(?m)^\**(\w+(?:, \w+)*)(?: :|$)", text)
    for parameter in inspect.signature(PUBLIC[name]).parameters.values():
        assert parameter.name in ", ".join(entries).split(", ")
        assert parameter.annotation not in ("Any", parameter.empty), parameter.name
    examples = doctest.DocTestParser().get_doctest(text, {}, name, None, None)
    failed, tried = doctest.DocTestRunner().run(examples)
    assert tried
    assert not failed


def test_modules_are_attributes_and_load_late():
    code = "import fracdask, sys; assert 'numpy' not in sys.modules; fracdask.plots.plot_cv"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("command", "idle"),
    [
        ("fit x.npy y.npy --runs 1,2 --out a", "runs"),
        ('fit x.npy y.npy --props {"g":{"a":1}} --out a', "props"),
        ("sensitivity x.npy y.npy --of 0 --fraction 1 --top 2 --wrt design --out a", "wrt"),
    ],
)
def test_an_option_without_effect_is_an_error(cli, rng, command, idle):
    np.save("x.npy", rng.normal(size=(20, 2)))
    np.save("y.npy", rng.normal(size=(20, 3)))
    status, _, message = cli(*command.split())
    assert status == 2
    assert re.search(f"{idle}.* would have no effect", message)
