"""The result of `jglmm.select` and `jglmm.fit`."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from jglmm import inference, mixed
from jglmm.families import Family
from jglmm.numerics.status import Status
from jglmm.tables import diagnostics, limits, predicting, resampling, sensitivity, summary
from jglmm.tables.errors import InputError, check_choice, check_count, check_level
from jglmm.tables.fitted import Origin, padded_widths
from jglmm.tables.problem import Recipe, pad
from jglmm.tables.programs import run, seed_key
from jglmm.tables.report import as_html, as_text

if TYPE_CHECKING:
    import pandas as pd

_REPORTED = (
    "formula", "family", "link", "method", "was_selected", "selected_fixed", "selected_random",
    "coef", "se", "robust_se", "random_cov", "dispersion", "loglik", "aic", "bic", "converged",
    "status", "singular", "n_rows", "n_dropped", "n_subjects", "n_parameters", "diagnostics",
    "tilt", "tilt_se", "moment_p_value",
)  # fmt: skip


@dataclass(eq=False, repr=False)
class Model:
    """A fitted mixed model in the table's names and units. Start with `print(model)`."""

    formula: str
    law: Family  # after a selection, the overdispersed family if the data called for it
    method: str
    recipe: Recipe
    selected_fixed: list[str]
    selected_random: list[str]
    arrays: Any  # the array layer's `Fit` as NumPy arrays, without padding
    subjects: tuple[str, ...]
    n_rows: int
    n_dropped: int  # for missing values
    n_parameters: int
    was_selected: bool
    origin: Origin | None = field(default=None)

    @property
    def family(self) -> str:
        return self.law.name

    @property
    def link(self) -> str:
        return self.law.link.name

    @property
    def n_subjects(self) -> int:
        return len(self.subjects)

    @property
    def coef(self) -> dict[str, float]:
        return self._named(self.arrays.beta)

    @property
    def se(self) -> dict[str, float]:
        """Standard errors. After a selection they take the selected model as given."""
        return self._named(self.arrays.se)

    @property
    def robust_se(self) -> dict[str, float]:
        """Sandwich standard errors with subjects as clusters."""
        return self._named(np.sqrt(np.diag(self.arrays.robust_cov)))

    @property
    def coef_cov(self) -> np.ndarray:
        return self.arrays.beta_cov

    @property
    def random_cov(self) -> np.ndarray:
        return self.arrays.random_cov

    @property
    def dispersion(self) -> float:
        return float(self.arrays.dispersion)

    @property
    def loglik(self) -> float:
        """The marginal log-likelihood with all its constants; NaN for PQL."""
        return float(self.arrays.loglik)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n_rows) * self.n_parameters - 2 * self.loglik

    @property
    def tilt(self) -> float | None:
        """With missing responses, the effect of y on the logit of responding."""
        return None if self.arrays.tilt is None else float(self.arrays.tilt)

    @property
    def tilt_se(self) -> float | None:
        return None if self.arrays.tilt_se is None else float(self.arrays.tilt_se)

    @property
    def moment_p_value(self) -> float | None:
        """Of the empirical likelihood test of `known_mean`."""
        statistic = self.arrays.moment_statistic
        return None if statistic is None else math.erfc(math.sqrt(statistic / 2))

    @property
    def status(self) -> str:
        return Status(int(self.arrays.status)).name.lower()

    @property
    def converged(self) -> bool:
        return bool(self.arrays.status <= Status.CYCLE)

    @property
    def singular(self) -> bool:
        return bool(self.arrays.singular)

    @cached_property
    def diagnostics(self) -> dict[str, str]:
        """What a reader of this result should know, in plain words, by topic."""
        return diagnostics.every(self, self.fitted_to("diagnostics"))

    @cached_property
    def effect_slopes(self) -> np.ndarray:
        """How each subject's effects move with the coefficients, for prediction intervals."""
        slopes = self._run(inference.effect_slopes, "effect_slopes")
        return slopes[: self.n_subjects, : len(self.selected_random), : len(self.selected_fixed)]

    def confint(self, level: float = 0.95, robust: bool = False) -> dict[str, tuple[float, float]]:
        """Wald intervals. They ignore a selection; those of `sample_splitting` do not."""
        z = NormalDist().inv_cdf((1 + check_level(level)) / 2)
        se = self.robust_se if robust else self.se
        return {name: (b - z * se[name], b + z * se[name]) for name, b in self.coef.items()}

    def el_confint(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Empirical likelihood intervals, with subjects as the units. They ignore a selection."""
        origin = self.fitted_to("el_confint")
        p, q = padded_widths(self.arrays)[0], max(len(origin.random), 1)
        data = origin.problem.on(origin.fixed, origin.random, p, q)
        terms = mixed.Terms(block=pad(origin.problem.terms.block[origin.random], q))
        given = {name: origin.inputs.get(name) for name in ("missing", "moments", "dispersion")}
        given |= {"data": data, "terms": terms, "el_level": check_level(level)}
        ends = run(
            mixed.fit, given, family=self.law, method=self.method, nodes=origin.nodes
        ).el_interval
        return dict(zip(self.selected_fixed, map(tuple, ends.tolist()), strict=False))

    def sensitivity(self, tilts: Sequence[float] | None = None) -> "pd.DataFrame":
        """Repeat the selection or the fit with the tilt held at each of `tilts`."""
        return resampling.frame(sensitivity.sensitivity(self, tilts))

    def summary(self, robust: bool = False) -> str:
        return as_text(summary.of_model(self, robust))

    def tidy(self, level: float = 0.95, robust: bool = False) -> "pd.DataFrame":
        """The coefficients, one a row. Only a model that was not selected has p-values."""
        return resampling.frame(summary.coefficients(self, level, robust))

    def random_effects(self) -> "pd.DataFrame":
        """Each subject's conditional modes and their conditional variances, one a row."""
        variance = np.diagonal(self.arrays.effects_cov, axis1=1, axis2=2)
        columns = {
            "subject": np.repeat(self.subjects, len(self.selected_random)),
            "term": self.selected_random * self.n_subjects,
            "estimate": self.arrays.effects.ravel(),
            "variance": variance.ravel(),
        }
        return resampling.frame(columns)

    def to_dict(self) -> dict[str, Any]:
        """The results by their attribute names, as `--json` prints them."""
        return {name: getattr(self, name) for name in _REPORTED} | {"confint": self.confint()}

    def predict(
        self, table: Any = None, effects: str = "known", scale: str = "response"
    ) -> np.ndarray:
        """The mean response in each row of `table`, or of the fitted table; NaN if incomplete.

        Args:
            effects: "known" uses each subject's own. "new" and "zero" set them to zero.
                "average" averages the mean over the population of subjects.
            scale: "response" or "link".
        """
        return predicting.predict(self, table, effects, scale, 0.95)["estimate"]

    def predict_interval(
        self,
        table: Any = None,
        effects: str = "known",
        scale: str = "response",
        level: float = 0.95,
    ) -> "pd.DataFrame":
        """`predict` with intervals for the mean. For "new" they hold a new subject's own mean."""
        return resampling.frame(predicting.predict(self, table, effects, scale, level))

    def residuals(self, kind: str = "pearson", seed: int = 0) -> np.ndarray:
        """For each row of the table: "pearson", "response", or "quantile" (by simulation)."""
        check_choice("kind", kind, ("pearson", "response", "quantile"))
        if kind == "quantile":
            values = self._run(inference.quantile_residuals, "residuals", key=seed_key(seed))
        else:
            values = self._run(inference.residuals, "residuals", {"pearson": kind == "pearson"})
        problem = self.fitted_to("residuals").problem
        return problem.in_table(np.where(problem.known, values[: len(problem.rows)], np.nan))

    def simulate(self, draws: int = 1, seed: int = 0, new_effects: bool = True) -> np.ndarray:
        """Responses from the fit, (draws, rows of the table), for new subjects or the same."""
        problem = self.fitted_to("simulate").problem
        check_count("draws", draws, 1)
        limits.check("simulated values", draws * problem.table_rows, limits.CELLS, "draw fewer")
        static = {"draws": draws, "new_effects": bool(new_effects)}
        return problem.in_table(self._run(inference.simulate, "", static, key=seed_key(seed)))

    def sample_splitting(
        self, repeats: int = 50, level: float = 0.95, seed: int = 0
    ) -> "pd.DataFrame":
        """p-values and intervals that allow for the selection and for multiple testing."""
        return resampling.frame(resampling.sample_splitting(self, repeats, level, seed))

    def stability(self, repeats: int = 100, seed: int = 0) -> "pd.DataFrame":
        """How often each candidate is selected from a random half of the subjects."""
        return resampling.frame(resampling.stability(self, repeats, seed))

    def cross_validate(self, folds: int = 10, seed: int = 0) -> "pd.DataFrame":
        """Predict held-out subjects, one fold a row. A selection is repeated in each fold."""
        return resampling.frame(resampling.cross_validate(self, folds, seed))

    def plot(self, kind: str = "coefficients", **options: Any) -> Any:
        """A matplotlib figure: "coefficients", "paths", "effects", "stability" or "residuals"."""
        from jglmm.tables import plots

        check_choice("kind", kind, plots.KINDS)
        return plots.KINDS[kind](self, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, without its data, as JSON for `jglmm.load`."""
        from jglmm.tables import storage

        storage.save(self, path)

    def fitted_to(self, purpose: str) -> Origin:
        if self.origin is None:
            raise InputError(f"{purpose} needs the data, which a saved model lacks; fit it again")
        return self.origin

    def _run(self, function: Any, purpose: str, static: Any = (), **arrays: Any) -> Any:
        arrays |= self.fitted_to(purpose).arrays(self.arrays)
        return run(function, arrays, family=self.law, **dict(static))

    def _named(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.selected_fixed, values.tolist(), strict=True))

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return as_html(summary.of_model(self, False))
