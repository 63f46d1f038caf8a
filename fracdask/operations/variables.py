"""Every variable that a result can hold."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np


class Status(IntEnum):
    not_computed = -1
    ok = 0
    constant = 1
    non_finite = 2
    too_few_samples = 3
    not_converged = 4


OUTCOMES = [status for status in Status if status >= 0]

DESCRIPTIONS = {
    "coef": "coefficient, in the units of the target and the regressor",
    "intercept": "offset, at the mean of the nuisance",
    "alpha": "penalty",
    "fraction": "length of the solution as a share of the least-squares length",
    "r2": "share of the variance that the regressors explain",
    "df": "degrees of freedom: of the penalised part of a fit, or of a t-test",
    "n_samples": "samples that the target was fitted on",
    "status": "outcome of the fit",
    "cv_score": "held-out score, mean over folds; higher is better",
    "cv_se": "standard error of cv_score across folds",
    "best_fraction": "fraction that cross-validation chose",
    "best_alpha": "penalty that cross-validation chose",
    "cv_r2": "1 - held-out squared error / that of the model at fraction 0",
    "best_score": "cv_score of the choice",
    "rotated": "target's coordinate along each component of the design",
    "eigenvalue": "eigenvalue of each component; infinite if it is unpenalised",
    "coef_map": "coefficients for one unit along each component",
    "target_mean": "mean of the target; 0 without an intercept",
    "regressor_mean": "mean of the regressor; 0 without an intercept",
    "band_weight": "weight of the band, whose penalty is alpha / this",
    "band_variance": "total variance of the band's penalised columns, in units of the penalty",
    "candidate_weight": "weight of the band in this candidate",
    "candidate_score": "best held-out score under the candidate's band weights",
    "split_r2": "the band's part of r2",
    "dual_weight": "weight of each row of dual_map in the coefficients, before band_weight",
    "dual_map": "the centred design in units of the penalty, and a row for each unpenalised column",
    "d_targets": "derivative of the contrast by each value of the target",
    "d_design": "derivative of the contrast by each value of the design",
    "derivative": "derivative of the contrast along the given direction",
    "change": "change in the contrast when the sample is left out",
    "influential_sample": "position, along `sample`, of the samples that change the contrast most",
    "influence": "sample's mean share of the targets' squared leave-out changes",
    "prediction": "predicted value",
    "correlation": "Pearson correlation of prediction and target",
    "mse": "mean squared error",
}
# A coordinate of the targets gives way to these names in any result, and to the others only in
# a result that has them.
RESERVED = frozenset(DESCRIPTIONS)
DESCRIPTIONS |= {
    "residual": "target less its prediction and the nuisance",
    "p_value": "p-value, not corrected for the number of targets",
    "q_value": "false discovery rate at which the target is significant (Benjamini-Hochberg)",
    "p_fwer": "p-value, corrected for all targets by the maximum statistic",
    "estimate": "least-squares estimate of the contrast",
    "se": "standard error of the estimate",
    "t": "estimate / se",
    "beta": "response to the trial",
    "hrf": "number of the voxel's response shape, from 0",
    "hrf_peak": "seconds after which the shape peaks",
    "disagreement": "squared differences between repeats in other runs, in z-scores",
    "reliability": "correlation between the responses to repeats in other runs",
    "reliability_before": "the same by least squares, without noise components",
    "noise_pool": "1 if the noise components were taken from the voxel",
    "noise_component": "each run's candidate for shared noise",
    "noise_curve": "median disagreement of responsive voxels, with so many components",
    "n_components": "noise components that were removed",
    "explainable_variance": "share of a single sample's variance that repeats",
    "ceiling_r2": "share of the variance of the repeats' means that repeats",
}
EXTRA_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "cv_r2": {
        "comment": "Optimistic, because the same folds chose the fraction. "
        "Publish the result of fracdask.nested_cv, or of fracdask.score on new data, instead."
    },
    "status": {
        "flag_values": [int(status) for status in Status],
        "flag_meanings": " ".join(status.name for status in Status),
    },
}


@dataclass(frozen=True)
class Variable:
    """An output of an operation. Exactly one of its dimensions is `target`."""

    name: str
    sizes: dict[str, int]  # in order; the size of `target` is left at 1
    dtype: str

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.sizes)

    @property
    def fill(self) -> float:
        return int(Status.not_computed) if np.dtype(self.dtype).kind == "i" else np.nan

    @property
    def bytes_per_target(self) -> int:
        return int(np.prod(self.shape(1))) * np.dtype(self.dtype).itemsize

    def shape(self, targets: int) -> tuple[int, ...]:
        return tuple(targets if dim == "target" else size for dim, size in self.sizes.items())

    def at(self, targets: Any) -> tuple[Any, ...]:
        """The index that selects these targets."""
        return (slice(None),) * self.dims.index("target") + (targets,)


STATUS = Variable("status", {"target": 1}, "int8")


def attributes_of(name: str) -> dict[str, Any]:
    return {"long_name": DESCRIPTIONS[name], **EXTRA_ATTRIBUTES.get(name, {})}
