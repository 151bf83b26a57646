"""The results of `estimate`, with names."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jglmm import missing
from jglmm.numerics.status import Status
from jglmm.tables.errors import (
    FitError,
    InputError,
    check_choice,
    check_count,
    check_level,
    listed,
    suggestion,
    warn,
)
from jglmm.tables.estimate import calls, notes, summary
from jglmm.tables.estimate.calls import Job, joined
from jglmm.tables.report import Report, as_html, as_text

if TYPE_CHECKING:
    import pandas as pd

GRID = 21  # grids are padded to a multiple of this, so that they share a program
Intervals = dict[str, tuple[float, float]]


def checked_tilts(tilts: Any) -> np.ndarray:
    values = np.asarray(tilts)
    if values.dtype.kind not in "iuf" or not values.size or not np.isfinite(values).all():
        raise InputError(f"a tilt must be a finite number, not {tilts!r:.60}")
    return values.astype(float)


def _padded(grid: np.ndarray) -> np.ndarray:
    """Repeat the last point, which leaves a rising grid in order."""
    return np.concatenate([grid, grid[-1:].repeat(-len(grid) % GRID, axis=0)])


def _frame(columns: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)


class _Shown(ABC):
    """Text and notebook views, from `report`."""

    @abstractmethod
    def report(self) -> Report: ...

    def summary(self) -> str:
        return as_text(self.report())

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(self.report())


@dataclass(frozen=True, repr=False)
class Sensitivity(_Shown):
    """The estimate at each of a grid of tilts. A tilt with no estimate has NaN."""

    names: list[str]
    tilts: np.ndarray  # (grid,), or (grid, d) for a vector response
    estimates: np.ndarray  # (grid, p), like `lower` and `upper`
    lower: np.ndarray
    upper: np.ndarray
    level: float
    null: dict[str, float]
    tipping_point: dict[str, float]  # the tilt nearest 0 at which an interval's end is `null`
    cautions: list[str]

    def columns(self) -> dict[str, Any]:
        tilts = self.tilts.tolist() * len(self.names)
        values = {"estimate": self.estimates, "lower": self.lower, "upper": self.upper}
        terms = [name for name in self.names for _ in self.tilts]
        return {"term": terms, "tilt": tilts} | {k: v.T.ravel() for k, v in values.items()}

    def tidy(self) -> "pd.DataFrame":
        """One row for each term and tilt."""
        return _frame(self.columns())

    def to_dict(self) -> dict[str, Any]:
        return self.columns() | {"null": self.null, "tipping_point": self.tipping_point}

    def plot(self, term: str | None = None) -> Any:
        """Draw one term, by default the last, against the tilt."""
        from jglmm.tables.estimate import plots

        return plots.sensitivity(self, _position(self.names, term))

    def report(self) -> Report:
        return summary.of_sensitivity(self)


@dataclass(frozen=True, repr=False)
class Estimate(_Shown):
    """An estimate for the whole population, with profile empirical likelihood intervals."""

    job: Job
    fits: list[missing.Estimate]  # the array layer's results at level 0.95, one a part
    baselines: list[missing.Estimate]

    @property
    def coef(self) -> dict[str, float]:
        return self._named(joined(self.fits, "theta"))

    @property
    def se(self) -> dict[str, float]:
        return self._named(joined(self.fits, "se"))

    @property
    def complete_cases(self) -> dict[str, float]:
        """The estimate from the respondents alone; NaN if they have none."""
        thetas = [np.where(fit.status, np.nan, fit.theta) for fit in self.baselines]
        return self._named(np.concatenate(thetas))

    @property
    def tilt(self) -> Any:
        """A float, or an array for a vector response. NaN if nothing is missing."""
        return _plain(self.fits[0].tilt)

    @property
    def tilt_se(self) -> Any:
        return _plain(self.fits[0].tilt_se)

    @property
    def n_rows(self) -> float:
        return self.job.table.count(True)

    @property
    def n_nonrespondents(self) -> float:
        """Those followed up included."""
        return self.job.table.count(~self.job.table.data.responded)

    @property
    def n_followed_up(self) -> float:
        return self.job.table.count(self.job.table.data.followed_up)

    @property
    def share_missing(self) -> float:
        return self.n_nonrespondents / self.n_rows

    @property
    def effective_size(self) -> float:
        """Of the importance weights; NaN if the tilting is exact."""
        return float(self.fits[0].effective_size)

    @property
    def statistic(self) -> float:
        """Tests a function's extra moments; 0 if it has none."""
        return float(self.fits[0].statistic)

    @property
    def p_value(self) -> float:
        return float(self.fits[0].p_value)

    @property
    def converged(self) -> bool:
        return all(fit.status == Status.CONVERGED for fit in self.fits)

    def confint(self, level: float = 0.95) -> Intervals:
        """The values that the corrected profile test accepts."""
        return self._intervals(self._at(level))

    def tilt_confint(self, level: float = 0.95) -> tuple[Any, Any]:
        """A Wald interval."""
        fit = self._at(level)[0]
        return _plain(fit.tilt_lower), _plain(fit.tilt_upper)

    def bootstrap(self, replicates: int = 999, level: float = 0.95, seed: int = 0) -> Intervals:
        """Profile intervals whose critical values come from refitting resampled rows."""
        check_count("replicates", replicates, 19, 100_000)
        job = replace(self._with_missing("a bootstrap"), seed=seed)
        results = job.run_all(calls.bootstrap, {"replicates": replicates}, level=check_level(level))
        if failed := max(int(result.failed.sum()) for result in results):
            warn(
                f"{failed} of {replicates} bootstrap replicates had no estimate, and were left out"
            )
        return self._intervals(results)

    def sensitivity(
        self, tilts: Any = None, null: float | Mapping[str, float] = 0.0, level: float = 0.95
    ) -> Sensitivity:
        """Estimate again at each tilt, in one call. Any follow-up sample is set aside.

        By default the grid reaches one unit of log-odds for each standard deviation of y, each way.
        A term's conclusion flips at the tilt where its interval starts or ceases to hold `null`.
        """
        job = self._with_missing("a sensitivity analysis")
        spread = np.nanstd(job.table.y, axis=0).reshape(np.shape(job.table.data.y)[1:])
        default = np.multiply.outer(np.linspace(-1, 1, GRID), 1 / spread)
        grid = default if tilts is None else np.atleast_1d(checked_tilts(tilts))
        if grid.shape[1:] not in ((), spread.shape):
            raise InputError(f"tilts must be a list of numbers, or have {spread.size} columns")
        check_count("the number of tilts", len(grid), 1, 10_000)
        grid = np.unique(grid, axis=0)
        nulls = dict.fromkeys(job.names, 0.0 if isinstance(null, Mapping) else float(null))
        for name, value in null.items() if isinstance(null, Mapping) else ():
            nulls[job.names[_position(job.names, name)]] = float(value)

        if job.choices.form != "source":
            job = replace(job, choices=job.choices._replace(form="weighted"))
        by_part = np.split(np.array(list(nulls.values())), len(job.parts))
        given = {"tilt": _padded(grid), "level": check_level(level)}
        runs = [job.run(calls.sensitivity, i, null=part, **given) for i, part in enumerate(by_part)]
        fits = [fit for fit, _ in runs]
        failed = np.any([fit.status for fit in fits], axis=0)[: len(grid)]
        values = (joined(fits, field)[: len(grid)] for field in ("theta", "lower", "upper"))
        theta, lower, upper = (np.where(failed[:, None], np.nan, value) for value in values)
        cautions = notes.of_grid(job, grid, failed, fits)
        for caution in cautions:
            warn(caution)
        tipping = self._named(np.concatenate([point for _, point in runs]))
        return Sensitivity(job.names, grid, theta, lower, upper, level, nulls, tipping, cautions)

    def profile(self, term: str | None = None, values: Any = None) -> "pd.DataFrame":
        """The profile of a term, by default the last, at `values` or near its interval."""
        job = self._with_missing("a profile")
        position = _position(job.names, term)
        if values is None:
            name = job.names[position]
            low, high = (1.6 * end - 0.6 * self.coef[name] for end in self.confint()[name])
            values = np.linspace(low, high, 3 * GRID)
        values = np.ravel(values).astype(float)
        part, index = divmod(position, len(job.names) // len(job.parts))
        tests = job.run(calls.profile, part, index=index, values=_padded(values))
        return _frame({"value": values, "statistic": tests.statistic[: len(values)]})

    def plot(self, kind: str = "profile", term: str | None = None) -> Any:
        """Draw the "profile" of one term, by default the last, or its "sensitivity" to the tilt."""
        from jglmm.tables.estimate import plots

        check_choice("kind", kind, ("profile", "sensitivity"))
        if kind == "sensitivity":
            return self.sensitivity().plot(term)
        return plots.profile(self, self.job.names[_position(self.job.names, term)])

    def columns(self, level: float = 0.95) -> dict[str, Any]:
        fits = self._at(level)
        values = {name: joined(fits, name) for name in ("se", "lower", "upper")}
        first = {"term": self.job.names, "estimate": joined(fits, "theta")}
        return first | values | {"complete_cases": list(self.complete_cases.values())}

    def tidy(self, level: float = 0.95) -> "pd.DataFrame":
        """One row for each term."""
        return _frame(self.columns(level))

    def to_dict(self) -> dict[str, Any]:
        """The numbers of the summary."""
        names = ["coef", "se", "complete_cases", "tilt", "tilt_se", "n_rows", "n_nonrespondents"]
        names += ["n_followed_up", "share_missing", "statistic", "p_value", "effective_size"]
        values = {name: getattr(self, name) for name in names}
        intervals = {"confint": self.confint(), "tilt_confint": self.tilt_confint()}
        return values | intervals | {"form": self.job.choices.form, "notes": notes.cautions(self)}

    def report(self) -> Report:
        return summary.of_estimate(self)

    def _at(self, level: float) -> list[missing.Estimate]:
        if check_level(level) == 0.95:
            return self.fits
        return [fit for fit, _ in self.job.run_all(calls.fit, level=float(level))]

    def _intervals(self, results: list[Any]) -> Intervals:
        if any(result.status for result in results):
            raise FitError(f"the search for the intervals of {listed(self.job.names)} failed")
        ends = zip(
            joined(results, "lower").tolist(), joined(results, "upper").tolist(), strict=True
        )
        return dict(zip(self.job.names, ends, strict=True))

    def _with_missing(self, purpose: str) -> Job:
        if self.job.choices.form is None:
            raise InputError(f"{purpose} needs missing responses; for complete data use jglmm.el")
        return self.job

    def _named(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.job.names, values.tolist(), strict=True))


def _plain(value: Any) -> Any:
    return float(value) if np.ndim(value) == 0 else value


def _position(names: list[str], term: str | None) -> int:
    if term is not None and term not in names:
        raise InputError(f"there is no term {term!r}; {suggestion(term, names)}")
    return len(names) - 1 if term is None else names.index(term)
