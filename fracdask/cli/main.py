"""The commands. Heavy libraries load inside each, so that `--help` is instant."""

import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fracdask import __version__
from fracdask.errors import FracdaskError, InputError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DesignPath = Annotated[str, Argument(help="A table, .npy or .mat file: samples × regressors.")]
TargetsPath = Annotated[list[str], Argument(help="Paths or URLs, joined along samples.")]
Formula = Annotated[str | None, Option(help="Such as '~ age * sex', of the columns of DESIGN.")]
Standardize = Annotated[
    bool, Option("--standardize", help="Penalise in units of each column's sd.")
]
PenaltyWeights = Annotated[str | None, Option(help="Such as 1,0,2 or age=0,dose=2.")]
Mask = Annotated[str | None, Option(help="A file that is non-zero at the targets to use.")]
Annotations = Annotated[str | None, Option(help="Numeric columns that describe a table's rows.")]
Runs = Annotated[str | None, Option(help="Run labels, FILE:COLUMN. By default each file is a run.")]
Lags = Annotated[str | None, Option(help="Delay the design within runs, such as 0,1,2.")]
Drift = Annotated[int | None, Option(help="Project out polynomials of this degree in each run.")]
ZScore = Annotated[bool, Option("--zscore", help="Standardise each target within each run.")]
Exports = Annotated[list[str] | None, Option(help="Also write VARIABLE=FILE. May be repeated.")]
ResultPath = Annotated[str, Argument(help="The path or URL of a result.")]
Out = Annotated[str, Option(help="The result store. The same command again resumes it.")]
Nuisance = Annotated[str | None, Option(help="A table of columns to project out.")]
SampleWeight = Annotated[
    str | None, Option(help="One weight for each sample: FILE or FILE:COLUMN.")
]
Intercept = Annotated[bool, Option(help="Fit an unpenalised offset.")]
VariableName = Annotated[str | None, Option(help="The array to use, in a file with several.")]
SampleDim = Annotated[str | None, Option(help="The name or number of the sample axis.")]
SampleId = Annotated[
    str | None,
    Option(help="The column that labels the samples, or DESIGN_COLUMN=TARGETS_COLUMN, or false."),
]
Workers = Annotated[int | None, Option(min=1, help="Start this many local worker processes.")]
Address = Annotated[str | None, Option(help="The address of a Dask scheduler.")]
Memory = Annotated[str | None, Option(help="The budget of each worker, such as 2GB.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
ShowProgress = Annotated[bool | None, Option(help="Show a bar. By default, on a terminal.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan, and do nothing.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def fracdask(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fractional ridge regression for millions of targets."""


@app.command()
def demo(
    out: Annotated[Path, Option(help="A folder for its files.")] = Path("fracdask-demo"),
) -> None:
    """Make a synthetic Zarr store, fit it and query the result."""
    from fracdask.cli.demo import run_demo

    for text in run_demo(out):
        print(text, flush=True)


@app.command()
def fit(
    design: DesignPath,
    targets: TargetsPath,
    out: Out,
    fractions: Annotated[
        str | None, Option(help="Such as 0.1,0.5. By default 0.05, 0.1, ... 1.")
    ] = None,
    alphas: Annotated[str | None, Option(help="Fixed penalties, instead of fractions.")] = None,
    formula: Formula = None,
    penalty: Annotated[str, Option(help="ridge or lasso.")] = "ridge",
    keep: Annotated[str, Option(help="coef, compact or scores.")] = "coef",
    missing: Annotated[str, Option(help="For targets with NaN: flag, drop or raise.")] = "flag",
    cv: Annotated[str | None, Option(help="Cross-validate: a number of folds, loo or gcv.")] = None,
    groups: Annotated[
        str | None, Option(help="Folds keep these together: FILE or FILE:COLUMN.")
    ] = None,
    shuffle_seed: Annotated[
        int | None, Option(help="Shuffle the samples into folds, with this seed.")
    ] = None,
    scoring: Annotated[
        str | None, Option(help="neg_mean_squared_error, r2 or correlation.")
    ] = None,
    select: Annotated[str | None, Option(help="best or 1se.")] = None,
    per_target: Annotated[
        bool | None,
        Option("--per-target/--shared", help="Choose a fraction for each target, or one for all."),
    ] = None,
    intercept: Intercept = True,
    standardize: Standardize = False,
    nuisance: Nuisance = None,
    sample_weight: SampleWeight = None,
    penalty_weights: PenaltyWeights = None,
    tol: Annotated[float | None, Option(help="Relative cut-off for singular values.")] = None,
    variable: VariableName = None,
    sample_dim: SampleDim = None,
    mask: Mask = None,
    annotations: Annotations = None,
    sample_id: SampleId = None,
    runs: Runs = None,
    lags: Lags = None,
    drift: Drift = None,
    zscore: ZScore = False,
    export: Exports = None,
    workers: Workers = None,
    client: Address = None,
    memory: Memory = None,
    overwrite: Overwrite = False,
    progress: ShowProgress = None,
    dry_run: DryRun = False,
) -> None:
    """Fit every target. Any of the cross-validation options makes it choose the fraction."""
    _run_options(locals())


@app.command()
def predict(
    result: ResultPath,
    design: DesignPath,
    out: Out,
    sample_id: SampleId = None,
    runs: Runs = None,
    lags: Lags = None,
    export: Exports = None,
    workers: Workers = None,
    client: Address = None,
    memory: Memory = None,
    overwrite: Overwrite = False,
    progress: ShowProgress = None,
    dry_run: DryRun = False,
) -> None:
    """Predict every target for new samples."""
    _run_options(locals())


@app.command()
def score(
    result: ResultPath,
    design: DesignPath,
    targets: TargetsPath,
    out: Out,
    intercept: Intercept = True,
    nuisance: Nuisance = None,
    sample_weight: SampleWeight = None,
    variable: VariableName = None,
    sample_dim: SampleDim = None,
    mask: Mask = None,
    annotations: Annotations = None,
    sample_id: SampleId = None,
    runs: Runs = None,
    lags: Lags = None,
    drift: Drift = None,
    zscore: ZScore = False,
    export: Exports = None,
    workers: Workers = None,
    client: Address = None,
    memory: Memory = None,
    overwrite: Overwrite = False,
    progress: ShowProgress = None,
    dry_run: DryRun = False,
) -> None:
    """Score a result on new samples."""
    _run_options(locals())


@app.command()
def sensitivity(
    design: DesignPath,
    targets: TargetsPath,
    out: Out,
    of: Annotated[str, Option(help="A regressor, intercept, or a contrast such as a=1,b=-1.")],
    fraction: Annotated[str | None, Option(help="Held fixed: a number, or a --cv result.")] = None,
    alpha: Annotated[str | None, Option(help="Held fixed, instead of the fraction.")] = None,
    wrt: Annotated[list[str] | None, Option(help="targets or design. By default both.")] = None,
    columns: Annotated[list[str] | None, Option(help="Limit the design's part to these.")] = None,
    k: Annotated[
        int | None, Option("--top", help="List this many influential samples instead.")
    ] = None,
    formula: Formula = None,
    standardize: Standardize = False,
    penalty_weights: PenaltyWeights = None,
    intercept: Intercept = True,
    nuisance: Nuisance = None,
    sample_weight: SampleWeight = None,
    variable: VariableName = None,
    sample_dim: SampleDim = None,
    mask: Mask = None,
    annotations: Annotations = None,
    sample_id: SampleId = None,
    runs: Runs = None,
    lags: Lags = None,
    drift: Drift = None,
    zscore: ZScore = False,
    export: Exports = None,
    workers: Workers = None,
    client: Address = None,
    memory: Memory = None,
    overwrite: Overwrite = False,
    progress: ShowProgress = None,
    dry_run: DryRun = False,
) -> None:
    """Show which data drives a coefficient."""
    _run_options(locals())


@app.command()
def report(
    result: ResultPath,
    out: Annotated[Path, Option(help="The HTML file.")],
    overwrite: Overwrite = False,
) -> None:
    """Write one HTML page about a result."""
    from fracdask.output.report import write_report

    write_report(result, out, overwrite=overwrite)


@app.command()
def run(job: Annotated[Path, Argument(help="A YAML job file.")], dry_run: DryRun = False) -> None:
    """Run a job file."""
    from fracdask.cli.job_file import load_job_file
    from fracdask.cli.runner import run_job_file

    print(run_job_file(load_job_file(job), dry_run))


@app.command()
def info(result: ResultPath) -> None:
    """Describe a stored result, finished or not."""
    from fracdask.cli.summary import describe_store

    print(describe_store(result))


@app.command(name="export")
def export_variable(
    result: ResultPath,
    variable: Annotated[str, Argument(help="Such as coef, r2 or best_fraction.")],
    file: Annotated[Path, Argument(help=".nii.gz, .dscalar.nii, .csv, .tsv or .parquet.")],
    fraction: Annotated[str | None, Option(help="Only these, such as 0.3,1.")] = None,
    alpha: Annotated[str | None, Option(help="Only these, for a fit at fixed alphas.")] = None,
    regressor: Annotated[list[str] | None, Option(help="Only this one. May be repeated.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one variable as a map or a table."""
    from fracdask.output.export import export

    wanted = {
        "fraction": fraction and _numbers(fraction),
        "alpha": alpha and _numbers(alpha),
        "regressor": regressor,
    }
    export(
        result,
        variable,
        file,
        overwrite=overwrite,
        **{dim: labels for dim, labels in wanted.items() if labels},
    )


def _run_options(options: dict[str, Any]) -> None:
    from fracdask.cli.job_file import from_options
    from fracdask.cli.runner import run_job_file

    given = {name: value for name, value in options.items() if value is not None}
    given |= {name: parse(given[name]) for name, parse in _PARSERS.items() if name in given}
    print(run_job_file(from_options(given), given["dry_run"]))


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{text!r} is not a list of numbers, such as 0.1,0.5.") from None


def _weights(text: str) -> list[float] | dict[str, float]:
    if "=" not in text:
        return _numbers(text)
    pairs = [part.rpartition("=") for part in text.split(",")]
    return {name.strip(): _numbers(weight)[0] for name, _, weight in pairs}


def _exports(pairs: list[str]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise InputError("--export takes VARIABLE=FILE, such as r2=r2.nii.gz.")
    return dict(pair.split("=", 1) for pair in pairs)


def _number_or_path(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _number_or_name(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


_PARSERS: dict[str, Any] = {
    "fractions": _numbers,
    "alphas": _numbers,
    "penalty_weights": _weights,
    "sample_dim": _number_or_name,
    "cv": _number_or_name,
    "lags": _numbers,
    "annotations": lambda text: text.split(","),
    "export": _exports,
    "of": lambda text: _weights(text) if "=" in text else text,
    "fraction": _number_or_path,
    "alpha": _number_or_path,
}


def _interrupt(number: int, _: object) -> None:
    print("Stopping. Run the same command again to resume.", file=sys.stderr)
    raise SystemExit(128 + number)


def main() -> None:
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="fracdask")
    except FracdaskError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
