"""A response for each trial. Its earlier passes learn what the voxels share."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fracdask.errors import InputError
from fracdask.numerics.arrays import Array, Workspace, ratio
from fracdask.numerics.factor.pieces import spans
from fracdask.numerics.kernel import Cost
from fracdask.numerics.trials import noise
from fracdask.numerics.trials.repeats import Repeats
from fracdask.numerics.trials.runs import Detrended, Library, Run, detrended, on_off_r2
from fracdask.numerics.trials.shrinking import Shrinker, places, rescaled
from fracdask.operations.base import Operation, Outputs, Settings, tiles
from fracdask.operations.variables import STATUS, Status, Variable

SURVEY, POOL, COUNT, FIT = STEPS = ("survey", "pool", "count", "fit")
LABELS = ("Surveying voxels", "Pooling noise", "Counting components", "Computing")
TILE_VALUES, WIDEST_TILE, CANDIDATE_VALUES = 2**23, 3968, 2**21
# Sums are rounded to multiples of this, so that they do not depend on the order of the blocks.
GRAIN = 2.0**-24
# A mean below this share of the deviation is no base for a percentage.
NO_MEAN = 1e-6
FLAT = 1e-12  # of a voxel's squares, in one run


@dataclass(frozen=True, eq=False)
class Trials(Operation):
    runs: tuple[Run, ...]
    repeats: Repeats  # of the trials that are estimated
    seen: Array  # which of all trials those are
    fractions: Array
    wanted: int  # components, or -1 to choose their number
    rescale: bool
    percent: bool
    precision: float
    dtype: str
    shapes_without_noise: bool  # whether the final shapes are chosen without the components
    step: str = SURVEY
    # What the passes have learned so far.
    pool: tuple[float, float] = (np.inf, 0.0)  # the lowest mean, and the highest R²
    components: Array | None = None  # (component, volume)
    curve: Array | None = None

    reduced_names = ("n_components", "noise_component", "noise_curve")

    @property
    def steps(self) -> list[str]:
        is_needed = self.percent or self.wanted, self.wanted, self.wanted < 0, True
        return [step for step, needed in zip(STEPS, is_needed, strict=True) if needed]

    @property
    def tally_passes(self) -> int:
        return len(self.steps) - 1

    @property
    def only_tallies(self) -> bool:
        return self.step != FIT

    @property
    def label(self) -> str:
        return LABELS[STEPS.index(self.step)]

    @property
    def _candidates(self) -> int:
        return noise.CANDIDATES if self.wanted < 0 else self.wanted

    @property
    def _volumes(self) -> int:
        return self.runs[-1].rows.stop

    @property
    def _used(self) -> int:
        return max(self.wanted, 0) if self.curve is None else noise.chosen_count(self.curve)

    def passes(self) -> Generator[Settings, Any, None]:
        known: Settings = {}
        if SURVEY in self.steps:
            survey = noise.Survey(*(yield {"step": SURVEY}).T)
            if not survey.deviation.any():
                raise InputError(
                    "No voxel is finite in all runs and varies. Check the files and the mask."
                )
            if self.percent and survey.is_centred:
                raise InputError(
                    "The voxels' means are near 0, as after demeaning or z-scoring, so a percent "
                    "change has no meaning. Give the raw series, or percent=False (--no-percent)."
                )
        if POOL in self.steps:
            known["pool"] = survey.pool(self._candidates, self._volumes)
            products = yield {"step": POOL, **known}
            known["components"] = noise.components_of(products, self.runs, self._candidates)
        if COUNT in self.steps:
            disagreements = (yield {"step": COUNT, **known}).astype(float)
            known["curve"] = np.median(disagreements, axis=0) if len(disagreements) else np.zeros(1)
        yield {"step": FIT, **known}

    def combined(self, tallies: Iterable[Array | None]) -> Array | None:
        """The pool's products are summed. The other tallies have a row for each voxel."""
        given = [tally for tally in tallies if tally is not None]
        if not given or self.step != POOL:
            return np.concatenate(given) if given else None
        return np.sum([np.round(tally / np.float64(GRAIN)) for tally in given], axis=0) * GRAIN

    @property
    def variables(self) -> list[Variable]:
        by_trial = {"target": 1, "trial": len(self.seen)}
        maps = ("best_fraction", "r2", "reliability", "reliability_before")
        return [
            Variable("beta", by_trial, self.dtype),
            *(Variable(name, {"target": 1}, self.dtype) for name in maps),
            Variable("disagreement", {"fraction": len(self.fractions), "target": 1}, self.dtype),
            Variable("hrf", {"target": 1}, "int16"),
            Variable("noise_pool", {"target": 1}, "int8"),
            STATUS,
        ]

    def constants(self) -> dict[str, tuple[tuple[str, ...], Array]]:
        return self.reduced(None)

    def reduced(self, tally: Any) -> dict[str, tuple[tuple[str, ...], Array]]:
        found: dict[str, Any] = {"n_components": ((), np.array(self._used))}
        if self.wanted:
            blank = np.zeros((self._candidates, self._volumes))
            values = blank if self.components is None else self.components
            found["noise_component"] = ("component", "volume"), values
        if self.wanted < 0:
            curve = np.zeros(self._candidates + 1) + (np.nan if self.curve is None else self.curve)
            found["noise_curve"] = ("components",), curve
        return found

    def learned(self) -> dict[str, Any]:
        return {"noise_components": self._used}

    def apply(self, inputs: Sequence[Array], out: Outputs, work: Workspace) -> Array | None:
        targets: Any = inputs[-1].tocsc() if hasattr(inputs[-1], "tocsc") else inputs[-1]
        tallies = []
        for tile in tiles(targets.shape[1], self.cost.tile):
            found = detrended(targets[:, tile], self.runs, self.precision, self.dtype, work)
            own = {v.name: out[v.name][v.at(tile)] for v in self.variables}
            status = np.where(found.is_live, Status.ok, Status.constant)
            own["status"][...] = np.where(found.is_finite, status, Status.non_finite)
            tallies.append(self._tile(found, own, work))
        tally = self.combined(tallies)
        return None if tally is None else tally.astype(np.float32)  # each block's is stored

    def _tile(self, found: Detrended, out: Outputs, work: Workspace) -> Array | None:
        # As the survey has them, so that a voxel lies on the same side of its limits.
        mean, r2 = found.mean.astype(np.float32), on_off_r2(found, self.runs).astype(np.float32)
        deviation = np.sqrt(found.squares.sum(axis=0) / self._volumes)
        if self.step == SURVEY:
            return np.column_stack([mean, deviation, r2])[found.is_finite]
        in_pool = found.is_live & (mean > self.pool[0]) & (r2 < self.pool[1])
        if self.step == POOL:
            return noise.pool_products(found, in_pool, self.runs)
        if self.step == COUNT:
            return self._by_count(found.values.compress(r2 > self.pool[1], axis=1), work)
        is_usable = found.is_live
        if self.percent:
            is_usable = is_usable & (np.abs(found.mean) > NO_MEAN * deviation)
            out["status"][found.is_live & ~is_usable] = Status.non_finite
        for variable in self.variables:
            if variable is not STATUS:
                out[variable.name][variable.at(~is_usable)] = variable.fill
        for name in ("beta", "r2"):
            out[name][out["status"] == Status.constant] = 0
        out["noise_pool"][...] = in_pool
        self._fit(found, np.flatnonzero(is_usable), out, work)
        return None

    def _by_shape(self, values: Array, levels: int, work: Workspace) -> Iterator[tuple[int, Array]]:
        """A few voxels at a time that have one shape."""
        # Shared noise pulls every voxel's shape the same way.
        count = self._used if self.step == FIT and self.shapes_without_noise else 0
        library = partial(Library, self.runs, self._components(count), self.dtype)
        shapes = self.once(("library", count), library).best(values, work)
        most = CANDIDATE_VALUES // (levels * len(self.repeats.runs))
        for shape in np.unique(shapes).tolist():
            alike = np.flatnonzero(shapes == shape)
            yield from ((shape, alike[span]) for span in spans(len(alike), most))

    def _by_count(self, values: Array, work: Workspace) -> Array:
        """(t, 1 + component) of disagreement."""
        levels, trials = self._candidates + 1, places([run.designs.shape[2] for run in self.runs])
        found = np.empty((values.shape[1], levels))
        for shape, some in self._by_shape(values, levels, work):
            own = values.take(some, axis=1)
            betas = work("candidates", (levels, trials[-1].stop, len(some)), self.dtype)
            additions = self.once(("additions", shape), partial(self._additions, shape))
            for run, addition, place in zip(self.runs, additions, trials, strict=True):
                addition.responses(own[run.rows], betas[:, place])
            found[some] = self.repeats.disagreement(betas[0], betas).T
        return found

    def _additions(self, shape: int) -> list[noise.Additions]:
        assert self.components is not None
        each = ((run.designs[shape], self.components[:, run.rows]) for run in self.runs)
        return [noise.Additions.of(design, own, self.dtype) for design, own in each]

    def _components(self, count: int) -> Array:
        return np.zeros((0, self._volumes)) if self.components is None else self.components[:count]

    def _shrinker(self, shape: int, count: int) -> Shrinker:
        make = partial(Shrinker, self.runs, shape, self._components(count), self.dtype)
        return self.once((shape, count), make)

    def _fit(self, found: Detrended, usable: Array, out: Outputs, work: Workspace) -> None:
        values = found.values if len(usable) == len(found.mean) else found.values.take(usable, 1)
        left, components = found.squares.sum(axis=0)[usable], self._components(self._used)
        for run in self.runs if len(components) else ():
            left -= np.sum(
                (components[:, run.rows].astype(self.dtype) @ values[run.rows]) ** 2, axis=0
            )
        for shape, some in self._by_shape(values, len(self.fractions), work):
            own, at = values.take(some, axis=1), usable[some]
            fitted = self._shrinker(shape, self._used)(own, self.fractions, self.repeats, work)
            betas = rescaled(fitted.betas, fitted.least_squares) if self.rescale else fitted.betas
            plain = self._shrinker(shape, 0)
            before = plain.responses(plain.coordinates(own), work, "before")
            out["beta"][at] = self._presented(betas, found, at).T
            out["best_fraction"][at], out["hrf"][at] = self.fractions[fitted.level], shape
            out["r2"][at] = ratio(fitted.explained, left[some], left[some] > 0).clip(max=1)
            out["disagreement"][:, at] = fitted.disagreement
            out["reliability"][at] = self.repeats.reliability(betas)
            out["reliability_before"][at] = self.repeats.reliability(before)

    def _presented(self, betas: Array, found: Detrended, voxels: Array) -> Array:
        """For all trials. A run in which a voxel is flat says nothing of its responses there."""
        squares, whole = (
            found.squares[:, voxels],
            np.full((len(self.seen), len(voxels)), np.nan, self.dtype),
        )
        is_flat = squares <= FLAT * squares.sum(axis=0)
        units = np.where(is_flat, np.nan, 100 / np.abs(found.mean[voxels]) if self.percent else 1)
        whole[self.seen] = betas * units[self.repeats.runs]
        return whole

    @property
    def cost(self) -> Cost:
        size, volumes = np.dtype(self.dtype).itemsize, self._volumes
        designs = sum(run.designs.size for run in self.runs)
        products = sum(len(run.on_off) ** 2 for run in self.runs) * bool(self.wanted)
        squares = sum(run.designs.shape[2] ** 2 for run in self.runs) * len(self.fractions)
        widest = max(CANDIDATE_VALUES, len(self.fractions) * len(self.repeats.runs))
        return Cost(
            shared_bytes=(8 + 4 * size) * designs,
            thread_bytes=(2 * size + 8) * widest + 24 * products,
            work_bytes=3 * size * volumes + 200 * len(self.repeats.runs) // len(self.fractions),
            flops=2.0 * (designs + squares) + 50 * volumes,
            tile=max(min(TILE_VALUES // volumes, WIDEST_TILE), 64),
        )
