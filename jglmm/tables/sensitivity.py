"""How a mixed model's selected set and coefficients move with the tilt."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jglmm import mixed
from jglmm.numerics.status import Status
from jglmm.tables.errors import InputError
from jglmm.tables.fitted import Origin, run_select
from jglmm.tables.programs import run

if TYPE_CHECKING:
    from jglmm.tables.model import Model

_HEADINGS = ("tilt", "effect", "term", "selected", "estimate", "se", "converged")


def sensitivity(model: "Model", tilts: Sequence[float] | None) -> dict[str, list[Any]]:
    """One row for each tilt and each term that any tilt selects; a random effect gives its sd."""
    origin = model.fitted_to("sensitivity")
    if origin.problem.nonresponse is None:
        raise InputError("sensitivity needs a model fitted with missing=jglmm.Nonignorable(...)")
    grid = _grid(model, origin) if tilts is None else np.ravel(np.asarray(tilts, float))
    if not 0 < len(grid) <= 1000 or not np.isfinite(grid).all():
        raise InputError("give from 1 to 1,000 finite tilts")
    results = [_at(origin, tilt) for tilt in grid]
    terms = sorted({term for estimates, _ in results for term in estimates})
    sides = {"fixed": origin.problem.recipe.fixed, "random": origin.problem.recipe.random}
    rows = [
        (
            float(tilt),
            side,
            sides[side].names[j],
            (side, j) in found,
            *found.get((side, j), (0.0, np.nan)),
            converged,
        )
        for side, j in terms
        for tilt, (found, converged) in zip(grid, results, strict=True)
    ]
    return dict(zip(_HEADINGS, map(list, zip(*rows, strict=True)), strict=True))


def _grid(model: "Model", origin: Origin) -> np.ndarray:
    """Three standard errors around an estimated tilt, or one logit for each sd of y; and zero."""
    problem = origin.problem
    spread = np.std(problem.data.y[: len(problem.rows)][problem.known])
    reach = 3 * model.tilt_se if model.tilt_se else 1 / spread
    return np.union1d(model.arrays.tilt + reach * np.linspace(-1, 1, 7), 0.0)


def _at(origin: Origin, tilt: float) -> tuple[dict[tuple[str, int], Any], bool]:
    """The model's own procedure with the tilt held, and whether it converged."""
    inputs = origin.inputs | {"missing": replace(origin.inputs["missing"], tilt=np.float64(tilt))}
    if origin.selection is None:
        fit, fixed, random = run(mixed.fit, inputs, **origin.options), origin.fixed, origin.random
    else:
        chosen = run_select(inputs, dict(origin.options))
        fit, fixed, random = chosen.fit, chosen.fixed_index, chosen.random_index
    found = {("fixed", j): (fit.beta[k], fit.se[k]) for k, j in enumerate(fixed.tolist()) if j >= 0}
    sd = np.sqrt(np.diag(fit.random_cov))
    found |= {("random", j): (sd[k], np.nan) for k, j in enumerate(random.tolist()) if j >= 0}
    return found, bool(fit.status <= Status.CYCLE)
