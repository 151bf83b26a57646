"""Sample splitting, stability selection and cross-validation of a model, as named columns."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from jglmm import inference
from jglmm.mixed import Terms
from jglmm.numerics.status import Status
from jglmm.tables import limits
from jglmm.tables.errors import FitError, InputError, check_count, check_level, warn
from jglmm.tables.fitted import Origin
from jglmm.tables.programs import run, seed_key

if TYPE_CHECKING:
    import pandas as pd

    from jglmm.tables.model import Model

Columns = dict[str, Any]


def frame(columns: Columns) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(columns)


def sample_splitting(model: "Model", repeats: int, level: float, seed: int) -> Columns:
    """One row for each column that the model holds or that any split tested."""
    origin = _selection_on_halves(model, "sample_splitting", repeats)
    arrays = {"level": check_level(level)}
    result = _reselect(inference.sample_splitting, origin, seed, arrays, repeats=repeats)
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
    origin = _selection_on_halves(model, "stability", repeats)
    result = _reselect(inference.stability_selection, origin, seed, {}, repeats=repeats)
    _report_failures(result.status, "selections", "they are left out of the frequencies")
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
    check_count("folds", folds, 2, model.n_subjects)
    if model.was_selected:
        result = _reselect(inference.cross_validate, origin, seed, {}, folds=folds)
    else:
        problem, options = origin.problem, dict(origin.options)
        arrays = {
            "key": seed_key(seed),
            "data": problem.on(
                origin.fixed, origin.random, problem.data.x.shape[1], len(origin.random)
            ),
            "terms": Terms(block=problem.terms.block[origin.random]),
            "dispersion": options.pop("dispersion"),
        }
        result = run(inference.cross_validate, arrays, **options, folds=folds, select=False)
    _report_failures(result.status, "folds", "see the column 'converged'")
    scores = {name: values for name, values in result._asdict().items() if name != "status"}
    return {"fold": np.arange(1, folds + 1), **scores, "converged": result.status <= Status.CYCLE}


def _selection_on_halves(model: "Model", purpose: str, repeats: int) -> Origin:
    check_count("repeats", repeats, 1, 10_000)
    if not model.was_selected:
        raise InputError(f"{purpose} repeats a selection, so it needs a model from jglmm.select")
    if model.n_subjects < 6:
        raise InputError(f"{purpose} halves the subjects, and {model.n_subjects} are too few")
    return model.fitted_to(purpose)


def _reselect(function: Any, origin: Origin, seed: int, arrays: Columns, **static: Any) -> Any:
    """Run a function that repeats the selection, with more capacity if any repeat needs it."""
    arrays |= {"key": seed_key(seed), "data": origin.problem.data, "terms": origin.problem.terms}
    options = origin.options | static
    while ((result := run(function, arrays, **options)).status == Status.CAPACITY).any():
        options["capacity"] = limits.enlarged(options["capacity"], 0, 0, grow=True)
    return result


def _report_failures(status: np.ndarray, what: str, consequence: str) -> None:
    failed = Counter(Status(code).name.lower() for code in status.tolist() if code > Status.CYCLE)
    causes = ", ".join(f"{name.replace('_', ' ')} in {count}" for name, count in failed.items())
    if failed.total() == len(status):
        raise FitError(f"all {what} failed ({causes}); the data are too few for this model")
    if failed:
        warn(f"{failed.total()} of {len(status)} {what} failed ({causes}); {consequence}")
