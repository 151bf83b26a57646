"""`jglmm.select` and `jglmm.fit`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jglmm import families, mixed, penalties
from jglmm.families import Family
from jglmm.mixed import Capacity, Fit, Terms
from jglmm.numerics.status import Status
from jglmm.penalties import Penalty
from jglmm.tables import diagnostics, limits
from jglmm.tables.errors import FitError, InputError, check_choice, warn
from jglmm.tables.fitted import Origin, resized, run_select, trimmed
from jglmm.tables.model import Model
from jglmm.tables.nonignorable import Nonignorable
from jglmm.tables.problem import Problem, forced, pad, pose
from jglmm.tables.programs import run

METHODS = ("laplace", "agq", "pql")


def select(
    formula: str,
    table: Any,
    family: str | Family,
    *,
    link: str | None = None,
    weights: str | None = None,
    subject_weights: str | None = None,
    keep: str | Sequence[str] = (),
    keep_random: str | Sequence[str] = (),
    penalty: str | Penalty = "scad",
    random_step: str = "likelihood",
    hierarchy: bool = True,
    overdispersion: bool = True,
    polish: bool = True,
    method: str | None = None,
    nodes: int | None = None,
    missing: Nonignorable | None = None,
    known_mean: float | None = None,
) -> Model:
    """Select among the formula's fixed and random terms, then refit the selected model.

    Args:
        formula: as in lme4, such as "y ~ . + (1 + x1 + x2 | id)". `.` is every other column.
        table: a pandas or polars frame, or the path of a CSV or Parquet file.
        family, link, weights, subject_weights, missing, known_mean: as in `fit`.
        keep, keep_random: terms that are always in the model.
        penalty: "scad", "lasso", "mcp" or "adaptive_lasso".
        random_step: "likelihood", or "group" for the penalised step.
        hierarchy: a random slope brings its fixed effect along.
        overdispersion: allow counts and binomial trials extra variance.
        polish: improve the model by adding, dropping and swapping terms.
        method, nodes: of the refit. By default, quadrature where it helps and else Laplace.
    """
    family = _family(family, link)
    method = _method(method, nodes)
    problem = pose(formula, table, family, weights, subject_weights, missing, selecting=True)
    data, recipe = problem.data, problem.recipe
    terms = problem.terms._replace(
        fixed_forced=forced(recipe.fixed, keep, data.x.shape[1], "keep"),
        random_forced=forced(recipe.random, keep_random, data.z.shape[1], "keep_random"),
    )
    options = {
        "family": family,
        "penalty": _named(penalties.get, penalty) if isinstance(penalty, str) else penalty,
        "random_step": random_step,
        "hierarchy": bool(hierarchy),
        "overdispersion": bool(overdispersion),
        "polish": bool(polish),
        "method": "pql" if method == "pql" else "laplace",
    }
    extras = _extras(problem, known_mean)
    inputs = {"data": data, "terms": terms, **extras}
    options["capacity"] = limits.enlarged(
        Capacity(), terms.fixed_forced.sum(), terms.random_forced.sum()
    )
    chosen = run_select(inputs, options)

    fixed, random = (index[index >= 0] for index in (chosen.fixed_index, chosen.random_index))
    fitted = trimmed(chosen.fit, chosen.fixed_index >= 0, chosen.random_index >= 0)
    if chosen.overdispersed:
        family = families.overdispersed(family, data.trials is not None)
    elif family.dispersion is None:
        fitted = fitted._replace(dispersion=np.ones(()))
    if method is None:
        # Quadrature can succeed where Laplace's method stalls on a subject with two modes.
        sound = chosen.search_status <= Status.CYCLE and fitted.status <= Status.STEP_LIMIT
        nodes = _nodes(problem, family, random, fitted) if sound else 1
        method = "agq" if nodes > 1 else "laplace"
    origin = Origin(problem, fixed, random, inputs, options, chosen, nodes)
    if method == "agq" and len(random):
        p = len(chosen.fixed_index)
        if fitted.status > Status.CYCLE:  # no place to start from
            fitted = fitted._replace(beta=np.nan * fitted.beta)
        arrays = {
            "data": problem.on(fixed, random, p, len(random)),
            "terms": Terms(block=terms.block[random]),
            "start": resized(fitted, len(data.subject_weight), p, len(random)),
            **extras,
        }
        by_nodes = run(mixed.fit, arrays, family=family, method="agq", nodes=nodes)
        fitted = trimmed(by_nodes, np.arange(len(fixed)), np.arange(len(random)))
    return _model(origin, family, method, fitted, family.dispersion is not None)


def fit(
    formula: str,
    table: Any,
    family: str | Family,
    *,
    link: str | None = None,
    weights: str | None = None,
    subject_weights: str | None = None,
    method: str | None = None,
    nodes: int | None = None,
    dispersion: float | str | None = None,
    missing: Nonignorable | None = None,
    known_mean: float | None = None,
) -> Model:
    """Fit the formula's model by maximum likelihood.

    Args:
        formula, table: as in `select`.
        family: "binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian" or
            "gaussian", or a record from `jglmm.families`.
        link: by default logit, identity for the Gaussian family, and log for the others.
        weights: a column that multiplies each row's log-likelihood: 2 counts the row twice.
        subject_weights: a column that multiplies each subject's marginal log-likelihood.
        method: "laplace" (the default), "agq" (adaptive quadrature) or "pql".
        nodes: of the quadrature, in each dimension.
        dispersion: a number holds it fixed. With PQL, "estimate" frees the scale of a binomial or
            Poisson model.
        missing: keeps the rows whose response is missing, and allows for why it is.
        known_mean: the population's mean response, as an extra moment condition.
    """
    family, method = _family(family, link), _method(method, nodes) or "laplace"
    held = _held_dispersion(dispersion, family, method)
    if dispersion is not None and method == "pql":
        family = families.quasi(family)
    problem = pose(formula, table, family, weights, subject_weights, missing, selecting=False)
    p, q = len(problem.recipe.fixed.names), len(problem.recipe.random.names)
    limits.check_model(p, q, "use jglmm.select, or name fewer terms")

    options = {"family": family, "method": method, "nodes": nodes}
    fixed, random = np.arange(p), np.arange(q)
    arrays = {"data": problem.data, "terms": Terms(block=problem.terms.block), "dispersion": held}
    arrays |= _extras(problem, known_mean)
    fitted = run(mixed.fit, arrays, **options)
    if fitted.status == Status.COLLINEAR or not (fitted.se[:p].all() and problem.z.any(0).all()):
        fixed, random = diagnostics.independent_columns(problem)
        arrays["data"] = problem.on(fixed, random, problem.data.x.shape[1], q)
        arrays["terms"] = Terms(block=pad(problem.terms.block[random], q))
        fitted = run(mixed.fit, arrays, **options)
    fitted = trimmed(fitted, np.arange(len(fixed)), np.arange(len(random)))
    origin = Origin(problem, fixed, random, arrays, options, None, nodes)
    return _model(origin, family, method, fitted, family.dispersion is not None and held is None)


def _nodes(problem: Problem, family: Family, random: np.ndarray, fitted: Fit) -> int:
    """Of the default refit, in each dimension; 1 is Laplace's method."""
    if family.name == "gaussian":
        return 1
    z = problem.z[:, random]
    spread = np.sqrt(np.sum(z.T @ z * fitted.random_cov) / len(z))
    size = len(z), len(problem.subjects), spread
    return mixed.quadrature_nodes(
        len(random), problem.is_binary(family), *size, not problem.known.all()
    )


def _extras(problem: Problem, known_mean: float | None) -> dict[str, Any]:
    """The arguments for missing responses and an extra moment."""
    if known_mean is not None and (isinstance(known_mean, str) or not np.isfinite(known_mean)):
        raise InputError(f"known_mean must be a finite number, not {known_mean!r}")
    moments = None if known_mean is None else mixed.known_mean(np.float64(known_mean))
    return {"missing": problem.nonresponse, "moments": moments}


def _model(origin: Origin, family: Family, method: str, fitted: Fit, free_scale: bool) -> Model:
    problem: Problem = origin.problem
    no_estimate = (Status.NON_FINITE, Status.COLLINEAR, Status.INFEASIBLE, Status.NOT_IDENTIFIED)
    if fitted.status in no_estimate or not np.isfinite(fitted.beta).all():
        raise FitError(diagnostics.failure(Status(int(fitted.status)), family))
    n, block = len(problem.subjects), problem.terms.block[origin.random]
    covariances = (int((block[:, None] == block).sum()) + len(block)) // 2
    model = Model(
        formula=problem.formula.text,
        law=family,
        method=method,
        recipe=problem.recipe,
        selected_fixed=[problem.recipe.fixed.names[j] for j in origin.fixed.tolist()],
        selected_random=[problem.recipe.random.names[k] for k in origin.random.tolist()],
        arrays=fitted._replace(effects=fitted.effects[:n], effects_cov=fitted.effects_cov[:n]),
        subjects=problem.subjects,
        n_rows=int(np.count_nonzero(problem.data.weight)),
        n_dropped=problem.table_rows - len(problem.rows),
        n_parameters=len(origin.fixed) + covariances + free_scale,
        was_selected=origin.selection is not None,
        origin=origin,
    )
    for message in diagnostics.urgent(model, origin).values():
        warn(message)
    return model


def _named(get: Callable[..., Any], *names: str | None) -> Any:
    try:
        return get(*names)
    except ValueError as error:
        raise InputError(str(error)) from None


def _family(family: str | Family, link: str | None) -> Family:
    if isinstance(family, str):
        return _named(families.get, family.lower().replace("-", "_").replace(".", "_"), link)
    if not isinstance(family, Family) or link not in (None, family.link.name):
        raise InputError('family must be a name such as "poisson", or a Family with its own link')
    return family


def _method(method: str | None, nodes: int | None) -> str | None:
    if method is not None:
        check_choice("method", method, METHODS)
    if nodes is None:
        return method
    if method not in (None, "agq") or not isinstance(nodes, int) or not 1 <= nodes <= 100:
        raise InputError('nodes must be a whole number from 1 to 100, and goes with method="agq"')
    return "agq"


def _held_dispersion(dispersion: float | str | None, family: Family, method: str) -> float | None:
    if dispersion is None:
        return None
    if family.dispersion is None and method != "pql":
        raise InputError(
            f'the {family.name} likelihood has no dispersion; use method="pql", or for counts '
            'family="negative_binomial"'
        )
    if dispersion == "estimate":
        return None
    if isinstance(dispersion, str) or not 0 < dispersion < np.inf:
        raise InputError(f'dispersion must be above zero, or "estimate", not {dispersion!r}')
    return float(dispersion)
