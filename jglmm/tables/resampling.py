"""Sample splitting, stability selection and cross-validation of a model, as named columns.

The repeats go through the program that fitted the model. Compiling a batched one, as
`inference.on_subsets` does, would take longer than running them all.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jglmm import families, inference, mixed
from jglmm.families import Family
from jglmm.inference.subsets import only
from jglmm.numerics.status import Status
from jglmm.tables import limits
from jglmm.tables.errors import FitError, InputError, check_count, check_level, warn
from jglmm.tables.fitted import Origin
from jglmm.tables.programs import run, seed_key
from jglmm.tables.report import Columns

if TYPE_CHECKING:
    import pandas as pd

    from jglmm.tables.model import Model

_QUADRATURE_EFFECTS = 3


def frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)


def sample_splitting(model: "Model", repeats: int, level: float, seed: int) -> Columns:
    """One row for each column that the model holds or that any split tested."""
    level = check_level(level)
    origin, subsets, selections = _on_halves(model, "sample_splitting", repeats, seed)
    arrays = {"subsets": subsets, "selections": selections, "level": level}
    arrays |= origin.inputs
    static = _quadrature(model, origin, selections.random.sum(1))
    result = run(inference.sample_splitting, arrays, family=_widest_family(origin), **static)
    _report_failures(result.status, "splits", "they count against every effect")
    shown = np.union1d(origin.fixed, np.flatnonzero(result.tested))
    shown = shown[np.argsort(~np.isin(shown, origin.fixed), kind="stable")]
    names = [origin.problem.recipe.fixed.names[j] for j in shown]
    coef = model.coef
    return {"term": names, "estimate": [coef.get(name, 0.0) for name in names]} | {
        field: getattr(result, field)[shown] for field in ("lower", "upper", "p_value", "tested")
    }


def stability(model: "Model", repeats: int, seed: int) -> Columns:
    """One row for each candidate, the most often selected first."""
    origin, _, selections = _on_halves(model, "stability", repeats, seed)
    _report_failures(selections.status, "selections", "they are left out of the frequencies")
    result = run(inference.stability, {"selections": selections})
    recipe = origin.problem.recipe
    sides = (
        ("fixed", recipe.fixed.names, result.fixed, origin.fixed),
        ("random", recipe.random.names, result.random, origin.random),
    )
    rows = [
        (side, names[j], float(frequency[j]), j in chosen)
        for side, names, frequency, chosen in sides
        for j in np.argsort(-frequency[: len(names)], kind="stable").tolist()
    ]
    headings = ("effect", "term", "frequency", "selected")
    return dict(zip(headings, map(list, zip(*rows, strict=True)), strict=True))


def cross_validate(model: "Model", folds: int, seed: int) -> Columns:
    origin = model.fitted_to("cross_validate")
    if origin.problem.nonresponse is not None:
        raise InputError("cross_validate cannot score responses that are missing not at random")
    check_count("folds", folds, 2, model.n_subjects)
    subsets, trained = _repeat(origin, inference.folds, folds, seed)
    _report_failures(trained.status, "folds", "see the column 'converged'")
    arrays = {"data": origin.inputs["data"], "subsets": subsets, "trained": trained}
    scores = run(inference.cross_validate, arrays, family=_widest_family(origin))._asdict()
    return {"fold": np.arange(1, folds + 1), **scores, "converged": trained.status <= Status.CYCLE}


def _on_halves(model: "Model", purpose: str, repeats: int, seed: int) -> tuple[Origin, Any, Any]:
    check_count("repeats", repeats, 1, 10_000)
    if not model.was_selected:
        raise InputError(f"{purpose} repeats a selection, so it needs a model from jglmm.select")
    if model.n_subjects < 6:
        raise InputError(f"{purpose} halves the subjects, and {model.n_subjects} are too few")
    origin = model.fitted_to(purpose)
    return origin, *_repeat(origin, inference.halves, repeats, seed)


def _repeat(origin: Origin, draw: Any, count: int, seed: int) -> tuple[Any, Any]:
    """Draw subsets, and stack the model's procedure on each, with more capacity if any needs it."""
    data, options = origin.inputs["data"], dict(origin.options)
    subsets = run(draw, {"key": seed_key(seed), "data": data}, count=count)
    estimator = mixed.fit if origin.selection is None else mixed.select
    results: list[Any] = []
    while len(results) < count:
        inputs = origin.inputs | {"data": only(data, subsets[len(results)])}
        results.append(run(estimator, inputs, **options))
        if results[-1].status == Status.CAPACITY:
            options["capacity"] = limits.enlarged(
                options["capacity"], *results[-1].needed, grow=True
            )
            results.clear()
    return subsets, jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def _quadrature(model: "Model", origin: Origin, effects: np.ndarray) -> dict[str, int]:
    """Laplace's method would bias tests on short binary series, so they get the refit's rule."""
    most = int(np.clip(effects.max(), 1, _QUADRATURE_EFFECTS))
    if not origin.problem.is_binary(model.law) or np.quantile(effects, 0.75) > most:
        return {}
    nodes = mixed.quadrature_nodes(most, True, model.n_rows, model.n_subjects)
    return {"nodes": nodes, "most_effects": most} if nodes > 1 else {}


def _widest_family(origin: Origin) -> Family:
    family = origin.options["family"]
    if origin.options.get("overdispersion"):
        return families.overdispersed(family, origin.problem.data.trials is not None)
    return family


def _report_failures(status: np.ndarray, what: str, consequence: str) -> None:
    failed = Counter(Status(code).name.lower() for code in status.tolist() if code > Status.CYCLE)
    causes = ", ".join(f"{name.replace('_', ' ')} in {count}" for name, count in failed.items())
    if failed.total() == len(status):
        raise FitError(f"all {what} failed ({causes}); the data are too few for this model")
    if failed:
        warn(f"{failed.total()} of {len(status)} {what} failed ({causes}); {consequence}")
