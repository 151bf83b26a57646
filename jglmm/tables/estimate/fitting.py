"""Check the options, run the estimator, and turn its status into words."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, get_args

import numpy as np

from jglmm import families, missing
from jglmm.missing.equations import choose_method
from jglmm.missing.nuisance import Form
from jglmm.numerics.status import Status
from jglmm.tables import limits
from jglmm.tables.errors import FitError, InputError, check_choice, listed, warn
from jglmm.tables.estimate import calls, notes
from jglmm.tables.estimate.calls import LAWS, Choices, Job
from jglmm.tables.estimate.reading import Table, read_table
from jglmm.tables.estimate.result import Estimate, checked_tilts

_LAW_OF = {"gaussian": "normal", "binomial": "binomial", "poisson": "poisson", "gamma": "gamma"}
_RANGE_OF = {"binomial": "binomial", "poisson": "poisson", "gamma": "gamma", "lognormal": "gamma"}
MAX_POINTS = 50_000_000  # rows times the nodes or draws kept for each
_UNIDENTIFIED = (
    "the tilt is not identified by these data alone; give a follow-up sample of the nonrespondents "
    "(follow_up=, --follow-up), or an instrument (instrument=, --instrument), or fix the tilt and "
    "vary it in a sensitivity analysis (tilt=0 then .sensitivity(), --tilt, --sensitivity)"
)


def estimate(
    formula: str,
    table: Any,
    target: str | float | Sequence[float] | Callable[..., Any] = "mean",
    *,
    follow_up: str | None = None,
    instrument: str | Sequence[str] = (),
    tilt: float | Sequence[float] | None = None,
    auxiliary: str | Sequence[str] = (),
    family: str = "gaussian",
    link: str | None = None,
    law: str | missing.Law | None = None,
    form: Form | None = None,
    sampling: missing.Sampling | None = None,
    start: Sequence[float] | Mapping[str, float] | None = None,
    weights: str | None = None,
    seed: int = 0,
) -> Estimate:
    """Estimate a feature of the whole population, when being missing depends on the response.

    The log-odds of responding are any function of the covariates, plus tilt times y. One of
    `follow_up`, `instrument` and `tilt` must say what the tilt is.

    Args:
        formula: "y ~ x1 + x2", or "cbind(y1, y2) ~ x" for responses that go missing together.
        table: a pandas or polars frame, or the path of a CSV or Parquet file.
        target: "mean", "regression", "median", one or more quantile levels, or a JAX function
            `(theta, y, x)` of one row that returns moments. x holds the formula's columns.
        follow_up: the column that is true for a nonrespondent whose y was obtained later.
        instrument: columns that predict y but, given y and the covariates, not responding.
        tilt: a known tilt, for each unit of y. Above 0, the missing responses are the lower ones.
        auxiliary: further covariates for the respondents' model, but not for the target.
        family, link: of a regression target. The family is also the default `law`.
        law: the respondents' model: "normal", "binomial", "poisson", "gamma", "lognormal",
            "residual", or a `missing.Density`.
        form: "augmented", "source", "direct" or "weighted"; see `missing.estimate`.
        sampling: `missing.Sampling(draws, keep)` tilts by simulation, from `seed`.
        start: where to start a function's theta. A mapping names the parameters too.
        weights: the column that says how many times each row counts.
    """
    check_choice("family", family, _LAW_OF)
    if form is not None:
        check_choice("form", form, get_args(Form))
    if law is not None and not isinstance(law, missing.Law):
        check_choice("law", law, LAWS)
    if sampling is not None and not isinstance(sampling, missing.Sampling):
        raise InputError("give sampling as jglmm.missing.Sampling(draws, keep)")
    read = read_table(formula, table, follow_up, weights, auxiliary, instrument)
    kind, parts, names = _target(target, start, read)
    given = None if tilt is None else _given_tilt(tilt, len(read.responses))
    if law is None:
        binary = len(read.responses) == 1 and not np.any(np.nan_to_num(read.y * (1 - read.y)))
        law = "binomial" if binary and family == "gaussian" else _LAW_OF[family]
    for name in dict.fromkeys((family, _RANGE_OF.get(law, family))):  # type: ignore[arg-type]
        _check_range(read, families.get(name))

    try:
        choices = Choices(kind, family, families.get(family, link).link.name, law, None, None)
        if read.count(~read.data.responded):
            choices = _with_method(choices, read, form, given is not None, sampling)
    except ValueError as error:
        raise InputError(str(error)) from None
    job = Job(read, choices, parts, names, given, seed)
    fits, complete = map(list, zip(*job.run_all(calls.fit, level=0.95), strict=True))
    for part in fits:
        if part.status != Status.CONVERGED:
            raise FitError(notes.failure(job, part))
    result = Estimate(job, fits, complete)
    for note in notes.cautions(result):
        warn(note)
    return result


def _with_method(
    choices: Choices, read: Table, form: Form | None, given: bool, sampling: missing.Sampling | None
) -> Choices:
    if not given and read.data.followed_up is None and read.data.instruments is None:
        raise InputError(_UNIDENTIFIED)
    method = choose_method(read.data, choices.options()["law"], form, given, sampling)
    points, drawn = 1, method.sampling
    if drawn is not None:
        points = drawn.keep if drawn.keep and method.law.exact else drawn.draws
    elif callable(choices.kind):
        points = 32 if choices.law in ("normal", "gamma") and len(read.responses) == 1 else 256
    remedy = "use fewer draws, a law that tilts exactly, or the array layer"
    limits.check("points (rows times nodes or draws)", points * len(read.frame), MAX_POINTS, remedy)
    return choices._replace(form=method.form, sampling=(drawn.draws, drawn.keep) if drawn else None)


def _target(target: Any, start: Any, read: Table) -> tuple[Any, list[Any], list[str]]:
    """The kind, each part's numbers, and the parameters' names."""
    if callable(target):
        if start is None:
            raise InputError("a function as the target needs start=, with one number a parameter")
        values = np.ravel(list(start.values()) if isinstance(start, Mapping) else start)
        names = [f"theta{j + 1}" for j in range(len(values))]
        return target, [values.astype(float)], list(start) if isinstance(start, Mapping) else names

    def named(labels: Sequence[str]) -> list[str]:
        if len(read.responses) == 1:
            return list(labels)
        return [f"{response}: {label}" for response in read.responses for label in labels]

    if isinstance(target, str):
        check_choice("a target that is no quantile level", target, ("mean", "regression", "median"))
        if target != "median":
            return target, [()], named(["mean"] if target == "mean" else read.design_names)
        levels, labels = [0.5], ["median"]
    else:
        levels = list(dict.fromkeys(np.ravel(target).tolist()))
        if not levels or not all(isinstance(v, Real) and 0 < v < 1 for v in levels):
            raise InputError(f"a quantile's level must be between 0 and 1, not {listed(levels)}")
        labels = [f"quantile {level:.10g}" for level in levels]
    parts = [(level, j) for j in range(len(read.responses)) for level in levels]
    return "quantile", parts, named(labels)


def _given_tilt(tilt: Any, d: int) -> np.ndarray:
    values = checked_tilts(tilt)
    if values.size != d and values.ndim:
        raise InputError(
            f"tilt must be one number for each response, not {values.size} numbers; for a grid of "
            "tilts, give tilt=0 and call .sensitivity(grid) on the result"
        )
    return np.broadcast_to(values.ravel(), d).copy()


def _check_range(read: Table, family: families.Family) -> None:
    for name, y in zip(read.responses, read.y.T, strict=True):
        rule = f"for a {family.name} model, the response {name!r} must hold {family.range}"
        read.frame.require(np.isnan(y) | family.in_range(y), y, rule)
