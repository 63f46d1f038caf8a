"""Cross-validate each candidate row of band weights, keep each target's best, and refit at it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from fracdask.numerics.arrays import Array, Workspace, dense, ratio
from fracdask.numerics.bands.weights import DualRows, columns_in_use
from fracdask.numerics.factor.dual import DualMap
from fracdask.numerics.factor.pieces import piece_bytes, spans
from fracdask.numerics.kernel import Cost
from fracdask.numerics.ridge.dual_image import cancels
from fracdask.numerics.ridge.filters import shrink
from fracdask.numerics.ridge.kernel import in_target_units
from fracdask.operations.base import Operation, Outputs, Settings
from fracdask.operations.cross_validate import CrossValidate, shared_level
from fracdask.operations.levels import Levels
from fracdask.operations.path import FLOAT64
from fracdask.operations.variables import Status, Variable

SCORE = "candidate_score"
# Other candidates may need more nodes than the one that was measured, or float64.
MARGIN = 1.5
# A candidate that is read anew for each block should serve several tiles.
TILES_FOR_A_READING = 3
REFITTED_AT_ONCE = 448


@dataclass(frozen=True, eq=False)
class BandSearch(Operation):
    """Its parts are a `CrossValidate` for each candidate, which a block meets in turn."""

    weights: Array  # (candidate, band)
    band_of: Array  # (p,)
    is_constrained: bool
    rows: DualMap | None  # of a wide design, whose candidates then share one product with it
    keep: str
    levels: Levels
    select: str
    per_target: bool
    # What one candidate is like: its outputs as (name, dimensions, sizes, type), and its cost.
    outputs: tuple[tuple[str, tuple[str, ...], tuple[int, ...], str], ...]
    each: tuple[Any, ...]
    samples: int
    method: str
    dtype: str
    are_held: bool  # whether all candidates stay in memory
    parts: Any = ()
    shared: tuple[int, int] | None = None  # the candidate and the level, once they are known

    @classmethod
    def like(cls, part: CrossValidate, **fields: Any) -> Self:
        return cls(
            **fields,
            levels=part.levels,
            select=part.select,
            per_target=part.per_target,
            outputs=tuple((v.name, v.dims, v.shape(1), v.dtype) for v in part.variables),
            each=tuple(part.cost),
            samples=len(part.factors.root_weights),
            method=part.folds_made,
            dtype=part.dtype,
        )

    def with_parts(self, parts: Any) -> Self:
        return replace(self, parts=parts)

    @property
    def folds_made(self) -> str:
        return self.method

    @property
    def only_tallies(self) -> bool:
        return not self.per_target and self.shared is None

    def passes(self) -> Generator[Settings, Array | None, None]:
        tally = yield {}
        if tally is not None:
            yield {"shared": shared_candidate(tally, self.levels, self.select)}

    @property
    def _of_a_candidate(self) -> list[Variable]:
        return [
            Variable(name, dict(zip(dims, sizes, strict=True)), dtype)
            for name, dims, sizes, dtype in self.outputs
        ]

    @property
    def is_dual(self) -> bool:
        """A tall design's coefficients are already its most compact form."""
        return self.keep == "compact" and self.rows is not None

    @property
    def variables(self) -> list[Variable]:
        candidates, bands = self.weights.shape
        sizes = {
            "band_weight": {"target": 1, "band": bands},
            SCORE: {"candidate": candidates, "target": 1},
        }
        if self.is_dual:
            assert self.rows is not None
            sizes["dual_weight"] = {"target": 1, "component": self.samples + len(self.rows.free)}
        elif self.keep != "scores":
            sizes = {"coef": {"target": 1, "regressor": len(self.band_of)}} | sizes
        own = [Variable(name, size, self.dtype) for name, size in sizes.items()]
        return own + [variable for variable in self._of_a_candidate if variable.name != SCORE]

    def constants(self) -> dict[str, tuple[tuple[str, ...], Any]]:
        constants: dict[str, Any] = {"candidate_weight": (("candidate", "band"), self.weights)}
        if self.is_dual:
            assert self.rows is not None
            constants["dual_map"] = ("component", "regressor"), DualRows(self.rows, self.dtype)
        return constants

    @property
    def cost(self) -> Cost:
        each, count, columns = Cost(*self.each), len(self.weights), len(self.band_of)
        factors, tiles = (
            int(MARGIN * each.shared_bytes),
            1 if self.are_held else TILES_FOR_A_READING,
        )
        thread = int(MARGIN * each.thread_bytes)
        thread += 0 if self.rows is None else piece_bytes(self.rows.matrix)
        refit = 0 if self.keep == "scores" else 8 * (6 * self.samples + 2 * columns)
        return Cost(
            shared_bytes=count * factors if self.are_held else 0,
            thread_bytes=thread + (0 if self.are_held else factors),
            work_bytes=int(MARGIN * each.work_bytes + refit) // tiles + 16 * self.samples,
            flops=count * each.flops,
            tile=tiles * each.tile,
            design_bytes=0 if self.rows is None else self.rows.matrix.nbytes,
        )

    def _part(self, candidate: int) -> CrossValidate:
        load = partial(self.parts.__getitem__, candidate)
        part: CrossValidate = self.once(candidate, load) if self.are_held else load()
        return part if self.shared is None else part.variant(shared_level=self.shared[1])

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> Array | None:
        targets: Any = inputs[-1].tocsc() if hasattr(inputs[-1], "tocsc") else inputs[-1]
        count, variables = targets.shape[1], self._of_a_candidate
        own = {v.name: work(f"candidate {v.name}", v.shape(count), FLOAT64) for v in variables}
        winners, best, tallies = np.zeros(count, int), np.full(count, -np.inf), []
        for candidate in range(len(self.weights)):
            tallies.append(self._part(candidate).apply([targets], own, work))
            if self.only_tallies:
                out["status"][...] = own["status"]
                continue
            out[SCORE][candidate] = own[SCORE]
            wins = winning(own[SCORE], best, candidate, self.shared)
            winners[wins] = candidate
            for variable in variables:
                if variable.name != SCORE:
                    np.copyto(out[variable.name], own[variable.name], "unsafe", where=wins)
        if self.only_tallies:
            return np.array(tallies)
        is_fitted = out["status"] <= Status.constant
        out["band_weight"][...] = np.where(is_fitted[:, None], self.weights[winners], np.nan)
        if self.keep != "scores":
            self._refit(targets, np.where(is_fitted, winners, -1), out, work)
        return None

    def _refit(self, targets: Any, winners: Array, out: Outputs, work: Workspace) -> None:
        solutions = out["dual_weight" if self.is_dual else "coef"]
        solutions[...] = 0
        duals = _Duals(self.rows, len(winners), self.samples) if self.rows is not None else None
        for candidate in np.unique(winners[winners >= 0]).tolist():
            part, won = self._part(candidate), np.flatnonzero(winners == candidate)
            weights = self.weights[candidate, self.band_of]
            columns = np.arange(len(weights))[columns_in_use(weights, self.is_constrained)]
            for some in (won[span] for span in spans(len(won), REFITTED_AT_ONCE)):
                values = dense(targets[:, some])
                if part.problem is not None:
                    solutions[np.ix_(some, columns)] = _with_gaps(part, values, work)
                    continue
                filtered = _filtered(part, values, out["best_alpha"][some], work)
                if duals is None:
                    solutions[np.ix_(some, columns)] = filtered @ part.factors.coef_map
                else:
                    duals.add(some, part, filtered, columns)
        if duals is not None:
            weights = self.weights[winners]
            write = duals.write_compact if self.is_dual else duals.write_coefficients
            write(weights, self.band_of, solutions, work)
        solutions[winners < 0] = np.nan


def shared_candidate(tally: Array, levels: Levels, select: str) -> tuple[int, int]:
    """The candidate and the level for all targets, from each candidate's tally."""
    best = int(tally[:, 0, 0].max(axis=1).argmax())
    return best, shared_level(tally[best], levels, select)


def winning(scores: Array, best: Array, candidate: int, shared: tuple[int, int] | None) -> Array:
    """The targets that take this candidate, as far as is known yet. It updates `best`."""
    wins = (scores > best) | (candidate == 0)
    if shared is not None:
        wins[...] = candidate == shared[0]
    best[wins] = np.nan_to_num(scores[wins], nan=-np.inf)
    return wins


def _filtered(part: CrossValidate, targets: Array, alphas: Array, work: Workspace) -> Array:
    """(t, m), in float64, which needs no working copy of the factors."""
    kernel = part.kernel_in(FLOAT64)
    coordinates = in_target_units(kernel.rotate(targets, work), work)
    shrunk = np.empty((1, *coordinates.shape))
    shrink(kernel.rates, coordinates, alphas[None].astype(float) / part.factors.alpha_unit, shrunk)
    return shrunk[0].T


def _with_gaps(part: CrossValidate, targets: Array, work: Workspace) -> Array:
    """Each pattern of gaps has factors of its own, so the candidate is simply run again."""
    whole = replace(part, keep="coef")
    out = {v.name: np.empty(v.shape(targets.shape[1])) for v in whole.variables}
    whole.apply([targets], out, work)
    return out["coef"]


class _Duals:
    """A block's solutions as weights of the design's rows, and its unpenalised coefficients."""

    def __init__(self, rows: DualMap, targets: int, samples: int) -> None:
        self.rows, self.weights = rows, np.zeros((targets, samples))
        self.free, self.cancels = np.zeros((targets, len(rows.free))), np.zeros(targets, bool)

    def add(self, targets: Array, part: CrossValidate, filtered: Array, columns: Array) -> None:
        factors, free = part.factors, self.rows.free
        scaled = filtered * (factors.rates / factors.alpha_unit)
        self.weights[targets] = scaled @ factors.basis * factors.root_weights
        self.cancels[targets] = cancels(factors, self.rows, filtered)
        own = factors.to_coef
        free_map = own.free_map if isinstance(own, DualMap) else own[:, np.isin(columns, free)]
        self.free[np.ix_(targets, np.isin(free, columns))] = filtered @ free_map

    def write_compact(self, bands: Array, band_of: Array, out: Array, work: Workspace) -> None:
        of_free = bands[:, band_of[self.rows.free]]
        out[...] = np.hstack([self.weights, ratio(self.free, of_free, of_free > 0)])

    def write_coefficients(self, bands: Array, band_of: Array, out: Array, work: Workspace) -> None:
        self.rows.product(self.weights.astype(out.dtype), out, work)
        if out.dtype != FLOAT64 and self.cancels.any():
            exact = np.empty_like(out[self.cancels])
            self.rows.product(self.weights[self.cancels], exact, work)
            out[self.cancels] = exact
        out *= bands.astype(out.dtype)[:, band_of]
        out[:, self.rows.free] = self.free
