"""One given model, by Laplace's method, adaptive quadrature or PQL, with standard errors."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.families import Family
from jglmm.mixed import loop
from jglmm.mixed.candidates import Candidates, prepare
from jglmm.mixed.criterion import prices
from jglmm.mixed.data import Data, Terms
from jglmm.mixed.equations import (
    differentiable,
    invert_on,
    jacobian,
    likelihood_residual,
    working_model,
    working_residual,
)
from jglmm.mixed.likelihood import evaluate, find_modes, reach
from jglmm.mixed.loop import Estimate
from jglmm.mixed.maximise import (
    Model,
    maximise,
    modes_of,
    pack,
    subject_gradients,
    unpack,
    warm_start,
)
from jglmm.mixed.working import projection, pseudo_response
from jglmm.numerics.implicit import mask_failed
from jglmm.numerics.precision import require_float64
from jglmm.numerics.small import choose, matmul, matvec, restrict, short_sum, solve_on
from jglmm.numerics.status import Status, first_failure, succeeded

METHODS = ("laplace", "agq", "pql")
MOST_NODE_ROWS = 50_000_000  # quadrature holds several arrays of rows by nodes
_TOLERANCE = 1e-12  # on the Newton decrement: a millionth of a standard error


class Fit(NamedTuple):
    """A fitted model in the user's columns. A column of zeros gets zeros throughout."""

    beta: Array  # (p,)
    se: Array  # (p,)
    beta_cov: Array  # (p, p) from the Hessian in all parameters; for PQL, (X'PX)^-1
    robust_cov: Array  # (p, p) the sandwich, with subjects as clusters
    random_cov: Array  # (q, q) D
    dispersion: Array
    loglik: Array  # NaN for PQL
    effects: Array  # (n, q) conditional modes
    effects_cov: Array  # (n, q, q) their conditional covariances
    singular: Array  # whether D is singular: an answer, not a failure
    status: Array
    iterations: Array
    change: Array  # the size of the last step in standardised (beta, D)


class Solved(NamedTuple):
    """Where an iteration ended, in standardised columns."""

    theta: Array
    modes: Array
    eta: Array
    status: Array
    iterations: Array
    change: Array


def quadrature_nodes(n_random: int, binary: bool, n_rows: int, n_subjects: int) -> int:
    """The nodes in each dimension that a refit should use; 1 is Laplace's method.

    Quadrature is used for one effect, and for two or three where Laplace's method is biased:
    binary responses with few rows a subject. Large data get fewer nodes.
    """
    if n_random == 1:
        nodes = 25 if binary else 9
    elif n_random in (2, 3) and binary and n_rows < 8 * n_subjects:
        nodes = 7 if n_random == 2 else 5
    else:
        return 1
    while nodes > 1 and n_rows * nodes**n_random > MOST_NODE_ROWS // 10:
        nodes -= 2
    return nodes


def nodes_for(family: Family, method: str, nodes: int | None, rows: int, effects: int) -> int:
    """Check the method, and settle the number of nodes in each dimension."""
    if method not in METHODS:
        raise ValueError(f"unknown method {method!r}: choose from {', '.join(METHODS)}")
    if method != "pql" and family.constant is None:
        raise ValueError(f'{family.name} has no likelihood: use method="pql"')
    if method != "agq":
        return 1
    nodes = {1: 25, 2: 9, 3: 7, 4: 5}.get(effects, 3) if nodes is None else nodes
    if nodes < 1 or rows * nodes**effects > MOST_NODE_ROWS:
        raise ValueError(
            f"quadrature needs from 1 to {MOST_NODE_ROWS:,} nodes times rows, but {effects} effects"
            f' make {nodes}^{effects} nodes on {rows:,} rows: use fewer nodes, or method="laplace"'
        )
    return nodes


@jax.jit(static_argnames=("family", "method", "nodes"))
def fit(
    data: Data,
    family: Family,
    terms: Terms = Terms(),
    *,
    method: str = "laplace",
    nodes: int | None = None,
    dispersion: ArrayLike | None = None,
    start: Fit | None = None,
) -> Fit:
    """Fit the model with every column of `data.x` and `data.z`.

    Args:
        terms: only `block` is read.
        method: "laplace", "agq" (adaptive Gauss-Hermite with `nodes` in each dimension) or "pql".
        dispersion: holds the dispersion at this value.
        start: an earlier fit with the same columns.

    The status is COLLINEAR for dependent columns, and SEPARATION if a coefficient is infinite.
    """
    require_float64()
    nodes = nodes_for(family, method, nodes, *data.z.shape)
    terms = Terms(block=terms.block)
    c = prepare(lax.stop_gradient(data), family, terms)
    first, collinear = _first_estimate(c, family, method, lax.stop_gradient(start))
    if dispersion is not None and family.dispersion is not None:
        first = first._replace(dispersion=lax.stop_gradient(jnp.asarray(dispersion, float)))
    failure = first_failure((collinear, Status.COLLINEAR))
    return refit(data, family, terms, first, dispersion is None, failure, method, nodes)


def _first_estimate(
    c: Candidates, family: Family, method: str, start: Fit | None
) -> tuple[Estimate, Array]:
    """Least squares on the pseudo-response, or `start`; and whether any columns are dependent."""
    data, x = c.data, c.x.apply(c.data.x)
    first = loop.start(c, family, x.shape[1], data.z.shape[1])
    working = pseudo_response(data, family, first.eta, first.dispersion)
    q = projection(data, working.weight, x)
    beta = q.inverse @ ((q.weight * working.response) @ x)
    first = first._replace(
        fixed=jnp.where(c.x.usable, jnp.arange(len(beta), dtype=jnp.int32), -1),
        beta=beta,
        random=jnp.where(c.z.usable, jnp.arange(len(c.z.gain), dtype=jnp.int32), -1),
        factor=jnp.diag(jnp.where(c.z.intercept, 0.5, 0.25) * c.z.usable),
    )
    if start is not None:
        to_z = c.z.from_user()
        root = jnp.linalg.cholesky(
            restrict(to_z @ start.random_cov @ to_z.T, c.z.usable) + 1e-9 * jnp.eye(len(to_z))
        )
        given = first._replace(
            beta=c.x.from_user() @ start.beta,
            factor=root * c.z.usable,
            effects=start.effects @ to_z.T,
            dispersion=start.dispersion,
        )
        first = choose(jnp.isfinite(root.sum() + given.beta.sum()), given, first)
    collinear = _dependent(x, data, c.x.usable) | _dependent(data.z, data, c.z.usable)
    return first, collinear | jnp.any(c.x.redundant) | jnp.any(c.z.redundant)


def _dependent(columns: Array, data: Data, usable: Array) -> Array:
    gram = restrict((data.row_weight[:, None] * columns).T @ columns, usable, 1e-13)
    return ~jnp.all(jnp.diag(jnp.linalg.cholesky(gram)) ** 2 > 1e-11 * jnp.diag(gram))


def whole_model(c: Candidates, family: Family, estimate_dispersion: ArrayLike) -> Model:
    """The model with every usable column."""
    slots = jnp.where(c.z.usable, jnp.arange(len(c.z.gain)), -1)
    free = jnp.asarray(estimate_dispersion) & (family.dispersion is not None)
    return Model(c.data._replace(x=c.x.apply(c.data.x)), c.x.usable, c.free(slots), free, c.unit)


def refit(
    data: Data,
    family: Family,
    terms: Terms,
    first: Estimate,
    estimate_dispersion: ArrayLike,
    failure: Array,
    method: str,
    nodes: int,
) -> Fit:
    """Fit from `first`, which is in standardised columns. A `failure` so far is passed on."""
    c = prepare(lax.stop_gradient(data), family, terms)
    model = whole_model(c, family, estimate_dispersion)
    if method == "pql":
        solved = _by_pql(c, family, model, first)
    else:
        solved = _by_likelihood(family, model, first, nodes)
    status = first_failure(
        (~succeeded(failure), failure),
        (_separated(family, model, solved), Status.SEPARATION),
        (~succeeded(solved.status), solved.status),
        (True, failure),
    )

    c = prepare(mask_failed(data, succeeded(status)), family, terms)
    model = whole_model(c, family, estimate_dispersion & (solved.theta[-1] != 0))
    residual = (
        partial(working_residual, family)
        if method == "pql"
        else partial(likelihood_residual, family, nodes)
    )
    theta = differentiable(residual, solved.theta, model, solved.modes)
    if method == "pql":
        summary = _pql_summary(family, model, theta, solved.modes)
    else:
        summary = _likelihood_summary(family, model, theta, solved.modes, nodes)

    beta, factor, dispersion = unpack(family, model, theta)
    to_x, loading = (
        c.x.to_user(),
        matmul(c.z.to_user(), factor * (short_sum(factor**2) > 1e-10)[:, None]),
    )
    influence = summary.influence @ to_x.T
    beta_cov = to_x @ summary.covariance @ to_x.T
    variance = jnp.where(model.fixed, jnp.diag(beta_cov), 1.0)
    return Fit(
        beta=to_x @ beta,
        se=jnp.where(model.fixed, jnp.sqrt(variance), 0.0),
        beta_cov=beta_cov,
        robust_cov=(c.data.subject_weight[:, None] * influence).T @ influence,
        random_cov=matmul(loading, loading.T),
        dispersion=dispersion,
        loglik=summary.loglik,
        effects=matvec(loading, summary.modes),
        effects_cov=matmul(loading, matmul(summary.inverse, loading.T)),
        singular=jnp.any(c.z.usable & (jnp.abs(jnp.diag(factor)) < 1e-4)),
        status=status,
        iterations=solved.iterations,
        change=solved.change,
    )


def _by_likelihood(family: Family, model: Model, first: Estimate, nodes: int) -> Solved:
    best = maximise(family, model, *warm_start(family, model, first), _TOLERANCE, -jnp.inf, nodes)
    status = first_failure(
        (~jnp.isfinite(best.point.loglik + best.decrement), Status.NON_FINITE),
        (best.decrement > 1e-6, Status.STEP_LIMIT),
    )
    change = jnp.linalg.norm(best.step)
    return Solved(best.theta, best.point.modes, best.point.eta, status, best.iterations, change)


def _by_pql(c: Candidates, family: Family, model: Model, first: Estimate) -> Solved:
    """The pseudo-response loop with nothing penalised: generalised least squares."""
    x, zero = model.data.x, jnp.int32(0)

    def least_squares(this: loop.Pass) -> loop.FixedChoice:
        p = this.precision
        beta = solve_on(p.gram(x), model.fixed, p.score(x, this.working.response), 1e-14)
        return loop.FixedChoice(this.estimate.fixed, beta, x, zero)

    steps = loop.Steps(least_squares, lambda *_: loop.RandomChoice(c.z.usable, c.z.gain, zero))
    ending = loop.iterate(c, family, prices(c), steps, first, 1e-9, 300, model.estimate_dispersion)
    return solved_by_loop(family, model, ending, first.random)


def solved_by_loop(family: Family, model: Model, ending: loop.Ending, slots: Array) -> Solved:
    """The loop's estimate as theta and modes, with its random effects in `slots`."""
    last = ending.outcome.estimate
    moved = loop.matching(slots, last.random)
    parameters = unpack(family, model, jnp.zeros(len(model.free)))._replace(
        beta=last.beta, factor=moved @ last.factor @ moved.T, dispersion=last.dispersion
    )
    modes = modes_of(parameters.factor, last.effects @ moved.T)
    modes = find_modes(model.data, family, parameters, modes, reach(model.data, model.unit), 1e-7)
    theta = pack(family, parameters)
    return Solved(theta, modes, last.eta, ending.status, ending.iterations, ending.outcome.change)


def _separated(family: Family, model: Model, solved: Solved) -> Array:
    """Whether some row's x'beta has all but no information, as when its count is fitted as zero."""
    data = model.data
    dispersion = unpack(family, model, solved.theta).dispersion
    q = projection(data, data.weight * family.weight(data.response, solved.eta, dispersion), data.x)
    variance = short_sum((data.x @ q.inverse) * data.x)
    return jnp.any((data.row_weight > 0) & (variance > 1e4 * model.unit**2))


class _Summary(NamedTuple):
    covariance: Array  # (K, K) of beta
    influence: Array  # (n, K) each subject's, on beta
    loglik: Array
    modes: Array
    inverse: Array


def _likelihood_summary(
    family: Family, model: Model, theta: Array, modes: Array, nodes: int
) -> _Summary:
    data, k = model.data, len(model.fixed)
    point = evaluate(data, family, unpack(family, model, theta), modes, nodes)
    hessian = jacobian(
        lambda at: likelihood_residual(family, nodes, at, model, modes), theta, model.free
    )
    covariance = invert_on(-(hessian + hessian.T) / 2, model.free)
    influence = subject_gradients(family, model, theta, point) @ covariance[:, :k]
    assert family.constant is not None
    loglik = point.loglik + jnp.sum(data.row_weight * family.constant(data.response))
    return _Summary(covariance[:k, :k], influence, loglik, point.modes, point.inverse)


def _pql_summary(family: Family, model: Model, theta: Array, modes: Array) -> _Summary:
    data = model.data
    p, _, residual = working_model(family, theta, model, modes)
    covariance = invert_on(p.gram(data.x), model.fixed)
    influence = data.by_subject((p.weight * residual)[:, None] * data.x) @ covariance
    modes = matvec(p.factor.T, p.totals(residual))
    return _Summary(covariance, influence, jnp.full((), jnp.nan), modes, p.inverse)
