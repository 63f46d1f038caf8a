"""The shapes of the response to one trial, and their values at a run's volumes."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from fracdask.design.checks import checked_matrix
from fracdask.design.matrices import labelled_matrix
from fracdask.errors import InputError
from fracdask.numerics.arrays import Array

# Each response is a gamma density that peaks at 5 s, less a part of one that peaks at 15 s, and is
# then stretched in time. Wider or later shapes than the library's are chosen mostly by noise.
PEAK, UNDERSHOOT = 5.0, 16
STEP, LENGTH = 0.01, 60.0
BRIEFEST = 0.1  # seconds that a trial without a duration lasts
MOST_SHAPES = 1000


@cache
def _step_response(rise: float, dip: float) -> tuple[Array, Array]:
    times = np.arange(0, LENGTH, STEP)
    area = special.gammainc(rise, times * (rise - 1) / PEAK) - dip * special.gammainc(
        UNDERSHOOT, times
    )
    return times, area / area[-1]


@dataclass(frozen=True)
class Stretched:
    peaks: Array  # in seconds
    rise: float  # the shape of the first density
    dip: float  # the size of the second

    def __len__(self) -> int:
        return len(self.peaks)

    def to_stimulus(self, shape: int, since: Array, durations: Array) -> Array:
        """At these seconds (·, trial) after the onsets. A long stimulus levels off at 1, and one
        without a duration counts as one second."""
        lasting = np.where(durations > 0, durations, BRIEFEST)
        speed = PEAK / self.peaks[shape]
        times, area = _step_response(self.rise, self.dip)
        began, ended = (np.interp(own * speed, times, area) for own in (since, since - lasting))
        return (began - ended) * np.where(durations > 0, 1, 1 / BRIEFEST)

    def of_trials(self, shape: int, since: Array, durations: Array) -> Array:
        """The same, with each trial's response peaking at 1."""
        distinct, which = np.unique(durations, return_inverse=True)
        around = np.arange(0.9, 2.6, 0.005)[:, None] * self.peaks[shape]
        heights = self.to_stimulus(shape, around, distinct).max(axis=0)
        return self.to_stimulus(shape, since, durations) / heights[which]


@dataclass(frozen=True)
class Sampled:
    """The user's responses (time, shape) to one trial, whatever its duration."""

    values: Array
    tr: float

    def __len__(self) -> int:
        return self.values.shape[1]

    def to_stimulus(self, shape: int, since: Array, durations: Array) -> Array:
        from scipy.interpolate import PchipInterpolator  # slow to import

        values = np.pad(self.values[:, shape], 1)
        curve = PchipInterpolator(np.arange(-1, len(values) - 1), values, extrapolate=False)
        return np.nan_to_num(curve(since / self.tr))

    def of_trials(self, shape: int, since: Array, durations: Array) -> Array:
        return self.to_stimulus(shape, since, durations) / self.values[:, shape].max()


NAMED = {
    "canonical": Stretched(np.array([PEAK]), rise=6, dip=1 / 6),
    "library": Stretched(np.linspace(2.9, 6.8, 20), rise=8, dip=0.1),
}


def response_shapes(hrf: Any, tr: float) -> Stretched | Sampled:
    if isinstance(hrf, str) and hrf in NAMED:
        return NAMED[hrf]
    if isinstance(hrf, str) and hrf.isalpha():
        raise InputError(f'hrf must be "canonical", "library", an array or a file, not {hrf!r}.')
    values = checked_matrix(labelled_matrix(hrf, "hrf").values, "hrf", None)[0]
    if len(values) < 2 or not 0 < values.shape[1] <= MOST_SHAPES:
        raise InputError(
            f"hrf must be (time, candidate), with 1 to {MOST_SHAPES:,} candidates, but its shape "
            f"is {values.shape}."
        )
    if (values.max(axis=0) <= 0).any() or (len(values) > 3 and not values.argmax(axis=0).all()):
        raise InputError(
            "Each column of hrf must be a response that rises above 0 after its first value. If "
            f"its shape {values.shape} is (candidate, time), give its transpose."
        )
    return Sampled(values, tr)
