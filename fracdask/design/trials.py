"""From each run's events to its design of single trials."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fracdask.design.events import RunEvents
from fracdask.design.responses import Sampled, Stretched, response_shapes
from fracdask.errors import FracdaskWarning, InputError
from fracdask.numerics.arrays import Array
from fracdask.numerics.trials.repeats import Repeats
from fracdask.numerics.trials.runs import Run, orthonormal_rows

SECONDS_FOR_A_DEGREE = 120  # of the drift
SAME_MOMENT = 1e-6
BARELY_SEEN = 0.05  # of a response's peak


def repeats_of(runs: Sequence[RunEvents]) -> Repeats:
    conditions = pd.factorize(np.concatenate([run.conditions for run in runs]))[0]
    days = pd.factorize(np.concatenate([run.sessions for run in runs]))[0]
    run_of = np.repeat(np.arange(len(runs)), [len(run.onsets) for run in runs])
    return Repeats(conditions, run_of, days)


def trial_labels(runs: Sequence[RunEvents]) -> dict[str, Array]:
    columns = {
        "onset": "onsets",
        "duration": "durations",
        "condition": "conditions",
        "session": "sessions",
    }
    found = {
        name: np.concatenate([getattr(run, own) for run in runs]) for name, own in columns.items()
    }
    if not found["session"].any():
        del found["session"]
    return {"run": repeats_of(runs).runs, **found}


def run_of_trials(
    events: RunEvents,
    volumes: Array,
    first: int,
    tr: float,
    shapes: Stretched | Sampled,
    nuisance: Array,
    components: int,
) -> Run:
    """`volumes` are the numbers of those in use, which start at row `first` of the targets."""
    events.check_within(volumes[-1] + 1, tr)
    if (is_close := np.diff(events.onsets) < SAME_MOMENT).any():
        raise InputError(
            f"{events.name} has two trials at {events.onsets[is_close.argmax()]:g} s, whose "
            "responses cannot be told apart. Keep one row for each trial."
        )
    since = events.since_onsets(volumes, tr)
    designs = np.array(
        [shapes.of_trials(own, since, events.durations) for own in range(len(shapes))]
    )
    seen = _seen(events, designs.max(axis=1).min(axis=0))
    degree = int(len(volumes) * tr / SECONDS_FOR_A_DEGREE + 0.5)
    drift = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(volumes)), degree)
    unseen, designs = designs[len(shapes) // 2][:, ~seen], designs[..., seen]
    confounds = orthonormal_rows(np.hstack([drift, nuisance, unseen]))
    if seen.sum() + len(confounds) + components >= len(volumes):
        raise InputError(
            f"{events.name} has {len(events.onsets)} trials, too many for {len(volumes)} volumes "
            f"with {len(confounds)} columns of drift and nuisance and {components} noise "
            "components. Use fewer of any of them."
        )
    on_off = response_shapes("canonical", tr).of_trials(0, since, events.durations).sum(axis=1)
    designs -= confounds.T @ (confounds @ designs)
    return Run(first, confounds, designs, on_off - confounds.T @ (confounds @ on_off), seen)


def _seen(events: RunEvents, heights: Array) -> Array:
    """The estimate of a response that the run barely holds would swamp all the others."""
    seen = heights >= BARELY_SEEN
    if not seen.any():
        raise InputError(f"The responses to all trials of {events.name} lie outside its run.")
    if not seen.all():
        warnings.warn(
            f"The run of {events.name} holds hardly any of the response to its trial at "
            f"{events.onsets[seen.argmin()]:g} s, whose beta is therefore NaN.",
            FracdaskWarning,
            stacklevel=4,
        )
    return seen
