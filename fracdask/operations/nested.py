"""Choose everything without each outer fold, predict that fold, and score all the predictions."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, dense, precision_of, select_rows
from fracdask.numerics.cv.folds import Split
from fracdask.numerics.cv.yardstick import SCORES, Yardstick
from fracdask.numerics.factor.problem import Problem
from fracdask.numerics.kernel import Cost
from fracdask.numerics.ridge.filters import shrink
from fracdask.operations.band_search import (
    MARGIN,
    SCORE,
    TILES_FOR_A_READING,
    shared_candidate,
    winning,
)
from fracdask.operations.base import Operation, Outputs, Settings, tiles
from fracdask.operations.cross_validate import CrossValidate
from fracdask.operations.fitted_model import spare_unaffected
from fracdask.operations.gaps import by_pattern
from fracdask.operations.levels import Levels
from fracdask.operations.variables import STATUS, Status, Variable


@dataclass(frozen=True, eq=False)
class OuterFold(Operation):
    """One candidate's cross-validation on an outer fold's training rows."""

    inner: CrossValidate
    image: Array  # (m or p, test): from what `inner` keeps, compact or not, to the predictions

    @property
    def variables(self) -> list[Variable]:
        return self.inner.variables

    @property
    def cost(self) -> Cost:
        rows, tested = self.image.shape
        outputs = sum(variable.bytes_per_target for variable in self.variables)
        own = Cost(self.image.nbytes, 0, outputs + 16 * (rows + tested), 2.0 * self.image.size)
        return self.inner.cost.plus(own)

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> Array | None:
        return self.inner.apply(inputs, out, work)

    def predictions(self, own: Outputs, some: Array) -> Array:
        """(target, test), in float64."""
        if self.inner.keep == "coef":
            found = own["coef"][some].astype(self.image.dtype) @ self.image
            spare_unaffected(own["coef"][some], self.image, found)
            return found + own["intercept"][some, None].astype(float)
        factors, dtype = self.inner.factors, self.image.dtype
        rotated = np.ascontiguousarray(own["rotated"][some].T, dtype)
        alphas = (own["best_alpha"][some].astype(float) / factors.alpha_unit).astype(dtype)
        filtered = np.empty((1, *rotated.shape), dtype)
        shrink(factors.rates.astype(dtype), rotated, alphas[None], filtered)
        return filtered[0].T @ self.image + own["target_mean"][some, None].astype(float)


@dataclass(frozen=True, eq=False)
class Nested(Operation):
    """Its parts are an `OuterFold` for each candidate and fold, the folds counting faster."""

    splits: tuple[Split, ...]
    scored: Problem  # without regressors; a sample that no fold tests has weight 0
    weights: Array  # (fold, candidate, band), with no band for a plain design
    keep: str
    stored: str  # the targets' type
    # Of the largest part.
    levels: Levels
    select: str
    per_target: bool
    drops_gaps: bool
    each: tuple[Any, ...]
    method: str
    dtype: str
    are_held: bool
    parts: Any = ()
    shared: tuple[tuple[int, int], ...] | None = None  # each fold's candidate and level

    @classmethod
    def like(cls, part: OuterFold, **fields: Any) -> Self:
        inner = part.inner
        return cls(
            **fields,
            levels=inner.levels,
            select=inner.select,
            per_target=inner.per_target,
            drops_gaps=inner.problem is not None,
            each=tuple(part.cost),
            method=inner.folds_made,
            dtype=inner.dtype,
        )

    def with_parts(self, parts: Any) -> Self:
        return replace(self, parts=parts)

    @property
    def folds_made(self) -> str:
        return f"{len(self.splits):,} outer ones; the inner ones {self.method}"

    @property
    def only_tallies(self) -> bool:
        return not self.per_target and self.shared is None

    def passes(self) -> Generator[Settings, Array | None, None]:
        tally = yield {}
        if tally is not None:
            # Folds with fewer inner folds were padded.
            each = (own[:, :, ~np.isnan(own[0, 0, :, 0])] for own in tally)
            yield {"shared": tuple(shared_candidate(own, self.levels, self.select) for own in each)}

    @property
    def variables(self) -> list[Variable]:
        by_fold, bands = {"fold": len(self.splits), "target": 1}, self.weights.shape[2]
        sizes = {name: {"target": 1} for name in SCORES} | {"best_fraction": by_fold}
        if bands:
            sizes["band_weight"] = {**by_fold, "band": bands}
        if self.keep == "predictions":
            sizes["prediction"] = {"target": 1, "sample": len(self.scored.weights)}
        counts = [Variable("n_samples", {"target": 1}, "int32")] * self.drops_gaps
        return [*(Variable(name, own, self.dtype) for name, own in sizes.items()), *counts, STATUS]

    @property
    def cost(self) -> Cost:
        each, count = Cost(*self.each), self.weights.shape[0] * self.weights.shape[1]
        factors, samples = int(MARGIN * each.shared_bytes), len(self.scored.weights)
        return Cost(
            shared_bytes=count * factors * self.are_held + 4 * self.scored.nuisance.nbytes,
            thread_bytes=int(MARGIN * each.thread_bytes) + (0 if self.are_held else factors),
            work_bytes=int(MARGIN * each.work_bytes) // self._tiles_at_once + 64 * samples,
            flops=count * each.flops,
            tile=self._tiles_at_once * each.tile,
        )

    @property
    def _tiles_at_once(self) -> int:
        return 1 if self.are_held else TILES_FOR_A_READING

    def _part(self, fold: int, candidate: int) -> OuterFold:
        load = partial(self.parts.__getitem__, candidate * len(self.splits) + fold)
        part: OuterFold = self.once((fold, candidate), load) if self.are_held else load()
        if self.shared is None:
            return part
        return replace(part, inner=part.inner.variant(shared_level=self.shared[fold][1]))

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> Array | None:
        targets: Any = inputs[-1].tocsc() if hasattr(inputs[-1], "tocsc") else inputs[-1]
        tallies = []
        for tile in tiles(targets.shape[1], self.cost.tile):
            views = {v.name: out[v.name][v.at(tile)] for v in self.variables}
            tallies.append(self._tile(np.ascontiguousarray(dense(targets[:, tile])), views, work))
        return self.combined(tallies)

    def _tile(self, targets: Array, out: Outputs, work: Workspace) -> Array | None:
        predicted = work("predicted", targets.shape[::-1], float)
        predicted[...], out["status"][...], tallies = 0, Status.ok, []
        for fold, (train, test) in enumerate(self.splits):
            trained = select_rows(targets, train, work.of("training"))
            found, tally = self._fold(fold, trained, out, work.of("inner"))
            predicted[:, test] = found
            tallies.append(tally)
        if self.only_tallies:
            return _padded(tallies)
        self._score(targets, predicted.T, out, work)
        if self.keep == "predictions":
            is_tested = np.isin(
                np.arange(len(targets)), np.concatenate([t for _, t in self.splits])
            )
            out["prediction"][...] = np.where(is_tested, predicted, np.nan)
        failed = out["status"] > Status.constant
        for variable in self.variables:
            if variable.dtype == self.dtype:
                out[variable.name][variable.at(failed)] = np.nan
        return None

    def _fold(self, fold: int, trained: Array, out: Outputs, work: Workspace) -> tuple[Array, Any]:
        count, shared = trained.shape[1], self.shared and self.shared[fold]
        predicted, tallies = np.zeros((count, len(self.splits[fold][1]))), []
        best, status = np.full(count, -np.inf), np.zeros(count, np.int8)
        for candidate in [shared[0]] if shared else range(self.weights.shape[1]):
            part = self._part(fold, candidate)
            own = {v.name: work(f"own {v.name}", v.shape(count), v.dtype) for v in part.variables}
            tallies.append(part.apply([trained], own, work))
            if self.only_tallies:
                status = own["status"]
                continue
            wins = winning(own[SCORE], best, candidate, shared or None)
            predicted[wins], status[wins] = part.predictions(own, wins), own["status"][wins]
            out["best_fraction"][fold, wins] = own["best_fraction"][wins]
            if "band_weight" in out:
                out["band_weight"][fold, wins] = self.weights[fold, candidate]
        np.copyto(out["status"], status, where=status > Status.constant)
        return predicted, tallies

    def _score(self, targets: Array, predicted: Array, out: Outputs, work: Workspace) -> None:
        counted, precision = self.scored.weights > 0, precision_of(self.stored)
        if not counted.all():
            targets, predicted = (
                np.where(counted[:, None], own, 0) for own in (targets, predicted)
            )
        yardstick = self.once("yardstick", partial(Yardstick.of, self.scored))
        scores, varies = yardstick.scores(targets, predicted, precision, work)
        is_whole = np.isfinite(targets).all(axis=0)
        is_known = ~np.isnan(scores["mse"]) & is_whole
        if self.drops_gaps:
            out["n_samples"][...] = np.isfinite(targets[counted]).sum(axis=0)
            for finite, some in by_pattern(targets, np.flatnonzero(~is_whole)):
                if counted[finite].any():
                    own, cells = Yardstick.of(self.scored.subset(finite)), np.ix_(finite, some)
                    found, varies[some] = own.scores(
                        targets[cells], predicted[cells], precision, work
                    )
                    is_known[some] = ~np.isnan(found["mse"])
                    for name in SCORES:
                        scores[name][some] = found[name]
        lacking = Status.too_few_samples if self.drops_gaps else Status.non_finite
        status = np.where(is_known, np.where(varies, Status.ok, Status.constant), lacking)
        np.copyto(out["status"], status, "unsafe", where=out["status"] == Status.ok)
        for name in SCORES:
            out[name][...] = scores[name]


def _padded(tallies: Sequence[Sequence[Array]]) -> Array:
    """(fold, candidate, criterion, the mean and each inner fold, level), with NaN for no fold."""
    each = [np.array(own) for own in tallies]
    most = max(own.shape[2] for own in each)
    spare = (((0, 0), (0, 0), (0, most - own.shape[2]), (0, 0)) for own in each)
    return np.array(
        [np.pad(*both, constant_values=np.nan) for both in zip(each, spare, strict=True)]
    )
