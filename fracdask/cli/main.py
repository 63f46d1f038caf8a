"""The commands. Heavy libraries load inside each, so that `--help` is instant."""

import atexit
import gc
import signal
import sys
import warnings
from dataclasses import fields
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from fracdask import __version__, options
from fracdask.cli.flags import design_files, flag, pairs, parsed
from fracdask.errors import FracdaskError, InputError
from fracdask.options import Options, in_a_command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

DesignPath = Annotated[
    str,
    Argument(
        help="A file or pattern of samples × regressors, or NAME=FILE,... for bands. With --tr "
        "or --hrf, it holds events."
    ),
]
EventsPath = Annotated[
    str, Argument(metavar="EVENTS", help="A pattern, in quotes, for each run's table of events.")
]
TargetsPath = Annotated[
    list[str], Argument(help="Paths or URLs, joined along samples, or left=FILE right=FILE.")
]
ResultPath = Annotated[str, Argument(help="The path or URL of a result.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing file.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan, and do nothing.")]
Workers = Annotated[int | None, Option(min=1, help="Start this many local worker processes.")]
Exports = Annotated[
    list[str] | None, Option(help="Also write VARIABLE=FILE or A,B=FILE. May be repeated.")
]


def _job_command(
    name: str,
    help: str,
    arguments: dict[str, Any],
    *wanted: type[Options] | str,
    function: str = "",
) -> None:
    """A command with every option of these groups, and with single options by their names."""
    every = {in_a_command(own): own for group in Options.__subclasses__() for own in fields(group)}
    listed = [[every[own]] if isinstance(own, str) else fields(own) for own in wanted]
    by_name = {
        in_a_command(own): own for some in (*listed, fields(options.RunOptions)) for own in some
    }
    chosen = [own for own in by_name.values() if own.metadata["written"] and own.name != "events"]
    required = ("out", "of", "conditions", *["groups"] * (function == "contrast"))

    def command(**values: Any) -> None:
        from fracdask.cli.job_file import from_options
        from fracdask.cli.runner import run_job_file

        given = {name: value for name, value in values.items() if value is not None}
        for own in chosen:
            if (name := in_a_command(own)) in given and name != "sample_id":
                given[name] = parsed(given[name], own.metadata["written"])
        if "design" in given:
            given["design"] = design_files(given["design"])
        if function:
            given["function"] = function
        given["export"] = dict(pairs(given.get("export", ())))
        print(run_job_file(from_options(given), given["dry_run"]))

    extras = {"export": (Exports, None), "workers": (Workers, None), "dry_run": (DryRun, False)}
    keyword = Parameter.KEYWORD_ONLY
    parameters = [
        *(Parameter(n, keyword, annotation=kind) for n, kind in arguments.items()),
        *(flag(own, required=own.name in required) for own in chosen),
        *(Parameter(n, keyword, annotation=kind, default=d) for n, (kind, d) in extras.items()),
    ]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    app.command(name, help=help)(command)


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


def _of_design(names: tuple[str, ...]) -> list[str]:
    chosen = (own for group in options.DESIGN for own in fields(group) if own.name in names)
    return [in_a_command(own) for own in chosen]


_STUDY = {"design": DesignPath, "targets": TargetsPath}
_READING = (*options.TARGETS, options.JoinOptions)
_job_command(
    "fit",
    "Fit every target. Any of the cross-validation options makes it choose the fraction.",
    _STUDY,
    *options.DESIGN,
    *_READING,
    options.ModelOptions,
    options.CvOptions,
)
_job_command(
    "nested",
    "Score cross-validated fits on outer folds that they have not seen.",
    _STUDY,
    *options.DESIGN,
    *_READING,
    options.ModelOptions,
    options.CvOptions,
    options.NestedOptions,
    function="nested_cv",
)
_job_command(
    "predict",
    "Predict every target for new samples.",
    {"result": ResultPath, "design": DesignPath},
    *_of_design(options.FOR_PREDICT),
    options.SplitOptions,
)
_job_command(
    "score",
    "Score a result on new samples, and test the scores by permutations.",
    {"result": ResultPath, **_STUDY},
    *_of_design(options.FOR_SCORE),
    *_READING,
    options.SplitOptions,
    options.PermutationOptions,
)
_job_command(
    "residuals",
    "Take a result's predictions, and the nuisance, from the targets.",
    {"result": ResultPath, **_STUDY},
    *_of_design(options.FOR_SCORE),
    *_READING,
    function="residuals",
)
_job_command(
    "contrast",
    "Estimate and test a contrast by least squares. For independent samples, give --groups none.",
    _STUDY,
    *options.DESIGN,
    *_READING,
    *("of", "groups", "missing"),
    function="contrast",
)
_job_command(
    "ceiling",
    "Estimate how much of each target's variance repeats with the conditions.",
    {"targets": TargetsPath},
    *_READING,
    *("conditions", "sample_id"),
    function="noise_ceiling",
)
_job_command(
    "trials",
    "Estimate each voxel's response to each trial of an fMRI study.",
    {"design": EventsPath, "targets": TargetsPath},
    *("variable", "sample_dim", "mask", "skip", "tr", "hrf", "nuisance", "fractions"),
    options.TrialOptions,
    function="fit_trials",
)
_job_command(
    "sensitivity",
    "Show which data drives a coefficient: by each value, by sample (--top), or along a change.",
    _STUDY,
    *options.DESIGN,
    *_READING,
    *options.CONTRAST,
)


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
    variable: Annotated[str, Argument(help="Such as r2, or a list such as coef,r2.")],
    file: Annotated[Path, Argument(help="An image, a table, .nc or .h5ad.")],
    fraction: Annotated[str | None, Option(help="Only these, such as 0.3,1.")] = None,
    alpha: Annotated[str | None, Option(help="Only these, for a fit at fixed alphas.")] = None,
    regressor: Annotated[list[str] | None, Option(help="Only this one. May be repeated.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write variables as maps or as a table."""
    from fracdask.cli.exports import variables_in
    from fracdask.output.export import export

    levels = {"fraction": fraction, "alpha": alpha}
    selection: dict[str, Any] = {dim: _numbers(text) for dim, text in levels.items() if text}
    if regressor:
        selection["regressor"] = regressor
    files = export(result, variables_in(variable), file, overwrite=overwrite, **selection)
    if files != [file]:
        print(*files, sep="\n")


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"{text!r} is not a list of numbers, such as 0.1,0.5.") from None


def _interrupt(number: int, _: object) -> None:
    print("Stopping. Run the same command again to resume.", file=sys.stderr)
    raise SystemExit(128 + number)


def main() -> None:
    # Searching the libraries' objects for garbage takes a third of a small job, at start and exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="fracdask")
    except FracdaskError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
