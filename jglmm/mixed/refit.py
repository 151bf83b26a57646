"""Solve one model's equations from a start, and report the solution in the user's columns."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.families import Family
from jglmm.mixed import loop, uncertainty
from jglmm.mixed.candidates import Candidates, prepare
from jglmm.mixed.criterion import prices
from jglmm.mixed.data import Data, Terms
from jglmm.mixed.equations import (
    PQL,
    Problem,
    differentiable,
    point_at,
    residual,
    tilting,
    working_model,
)
from jglmm.mixed.likelihood import Parameters, find_modes, reach
from jglmm.mixed.loop import Estimate
from jglmm.mixed.maximise import Model, maximise, modes_of, pack, unpack, warm_start
from jglmm.mixed.moments import Conditions
from jglmm.mixed.working import projection
from jglmm.numerics.implicit import mask_failed
from jglmm.numerics.small import matmul, matvec, short_sum, solve_on
from jglmm.numerics.status import Status, first_failure, succeeded

_TOLERANCE = 1e-11  # on the Newton decrement: a few millionths of a standard error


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
    # With missing responses:
    tilt: Array | None = None
    tilt_se: Array | None = None  # zero if the tilt was given
    response_coef: Array | None = None  # (k,) a
    # With extra moments:
    moment_statistic: Array | None = None  # chi-square on their number, if they hold
    subject_weight: Array | None = None  # (n,) n p_i
    # On request:
    el_interval: Array | None = None  # (p, 2)


class Solved(NamedTuple):
    """Where an iteration ended, in standardised columns."""

    theta: Array
    modes: Array
    eta: Array
    status: Array
    iterations: Array
    change: Array


def refit(
    data: Data,
    family: Family,
    terms: Terms,
    first: Estimate,
    estimate_dispersion: ArrayLike,
    status: Array,
    nodes: int,
    conditions: Conditions | None,
    el_level: ArrayLike | None = None,
) -> Fit:
    """Fit every column from `first`, which is standardised. The `status` so far is passed on."""

    def posed(inputs: tuple, free: ArrayLike, modes: Array) -> tuple[Candidates, Problem]:
        c = prepare(inputs[0], family, terms)
        free = jnp.asarray(free) & (family.dispersion is not None)
        scaled = c.data._replace(x=c.x.apply(c.data.x))
        model = Model(scaled, c.x.usable, c.free(loop.positions(c.z.usable)), free, c.unit)
        return c, Problem(model, modes, c.x, inputs[1])

    c, problem = posed(lax.stop_gradient((data, conditions)), estimate_dispersion, first.effects)
    solve = _solve if conditions is None else _solve_and_reweight
    solved = solve(c, family, nodes, problem, first)
    status = first_failure(
        (~succeeded(status), status),
        (_separated(family, problem.model, solved), Status.SEPARATION),
        (~succeeded(solved.status), solved.status),
        (True, status),
    )

    inputs = mask_failed((data, conditions), succeeded(status))
    on_boundary = (family.dispersion == "extra") & (solved.theta[-1] == 0)
    c, problem = posed(inputs, estimate_dispersion & ~on_boundary, solved.modes)
    theta = differentiable(partial(residual, family, nodes), solved.theta, problem)
    fit = _report(c, family, nodes, theta, problem, el_level)
    return fit._replace(status=status, iterations=solved.iterations, change=solved.change)


def _solve(c: Candidates, family: Family, nodes: int, problem: Problem, first: Estimate) -> Solved:
    model = problem.model
    if nodes == PQL:
        return _by_pql(c._replace(data=model.data._replace(x=c.data.x)), family, model, first)
    best = maximise(family, model, *warm_start(family, model, first), _TOLERANCE, -jnp.inf, nodes)
    status = first_failure(
        (~jnp.isfinite(best.point.loglik + best.decrement), Status.NON_FINITE),
        (best.decrement > 1e-6, Status.STEP_LIMIT),
    )
    change = jnp.linalg.norm(best.step)
    return Solved(best.theta, best.point.modes, best.point.eta, status, best.iterations, change)


def _solve_and_reweight(
    c: Candidates, family: Family, nodes: int, problem: Problem, first: Estimate
) -> Solved:
    """Alternate between the fit and the Lagrange solve until the subjects' weights settle."""

    def alternate(state: tuple) -> tuple:
        start, _, weight, _, count = state
        solved = _solve(c, family, nodes, problem.weighted(weight), start)
        tilted = tilting(family, nodes, solved.theta, problem._replace(modes=solved.modes))
        beta, factor, dispersion = unpack(family, problem.model, solved.theta)
        effects = matvec(factor, solved.modes)
        start = Estimate(start.fixed, beta, start.random, factor, effects, dispersion, solved.eta)
        moved = jnp.max(jnp.abs(tilted.subject_weight - weight) / (1 + weight))
        status = first_failure(
            (~succeeded(solved.status), solved.status),
            (~succeeded(tilted.status), tilted.status),
            (moved > 1e-4, Status.STEP_LIMIT),
        )
        return start, solved._replace(status=status), tilted.subject_weight, moved, count + 1

    theta, zero = jnp.zeros(len(problem.model.free)), jnp.int32(0)
    blank = Solved(theta, first.effects, first.eta, zero, zero, jnp.zeros(()))
    state = first, blank, problem.model.data.subject_weight, jnp.full((), jnp.inf), zero
    return lax.while_loop(lambda s: (s[3] > 1e-7) & (s[4] < 40), alternate, state)[1]


def _by_pql(c: Candidates, family: Family, model: Model, first: Estimate) -> Solved:
    """The pseudo-response loop with nothing penalised: generalised least squares."""
    x, zero = model.data.x, jnp.int32(0)

    def least_squares(this: loop.Pass) -> loop.FixedChoice:
        p = this.precision
        beta = solve_on(
            p.gram(lambda rows: c.x.apply(rows.x)),
            model.fixed,
            p.score(x, this.working.response),
            1e-14,
        )
        return loop.FixedChoice(this.estimate.fixed, beta, x, zero)

    steps = loop.Steps(least_squares, lambda *_: loop.RandomChoice(c.z.usable, c.z.gain, zero))
    ending = loop.iterate(c, family, prices(c), steps, first, 1e-9, 300, model.estimate_dispersion)
    return solved_by_loop(family, model, ending, first.random)


def solved_by_loop(family: Family, model: Model, ending: loop.Ending, slots: Array) -> Solved:
    """The loop's estimate as theta and modes, with its random effects in `slots`."""
    last = ending.outcome.estimate
    moved = loop.matching(slots, last.random)
    parameters = Parameters(last.beta, moved @ last.factor @ moved.T, last.dispersion)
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


def _last_step(
    family: Family, theta: Array, problem: Problem, linear: uncertainty.Linearised
) -> tuple[Array, Array]:
    """A Newton step in theta and the modes, which squares their error: the Hessian is at hand."""
    model, data = problem.model, problem.model.data
    step = linear.inverse @ (data.subject_weight @ linear.scores)
    step = jnp.where(jnp.max(jnp.abs(step)) < 1e-4, step, 0.0)  # a long one is along a flat ridge
    parameters = unpack(family, model, theta + step)
    modes = find_modes(data, family, parameters, problem.modes, reach(data, model.unit), 1e-3)
    return step, modes - problem.modes


def _report(
    c: Candidates,
    family: Family,
    nodes: int,
    theta: Array,
    problem: Problem,
    el_level: ArrayLike | None,
) -> Fit:
    omega, extra, rows = c.data.subject_weight, c.data.extra, None
    more: dict[str, Array] = {}
    if problem.conditions is not None:
        rows, weight, statistic, _ = tilting(family, nodes, theta, problem)
        problem = problem.weighted(weight)
        more.update(moment_statistic=statistic, subject_weight=weight)
    if extra is not None:
        variance = omega @ extra.influence[:, -2] ** 2
        tilt_se = jnp.where(variance > 1e-30, jnp.sqrt(jnp.maximum(variance, 1e-30)), 0.0)
        more.update(
            tilt=extra.coefficients[-2], tilt_se=tilt_se, response_coef=extra.coefficients[:-2]
        )

    model, data = problem.model, problem.model.data
    to_x, linear = c.x.to_user(), uncertainty.linearise(family, nodes, theta, problem)
    if nodes == PQL:
        p, _, left = working_model(family, theta, problem)
        modes, inverse = matvec(p.factor.T, p.totals(left)), p.inverse
        loglik = jnp.full((), jnp.nan)
    else:
        assert family.constant is not None
        loglik, modes, inverse, *_ = point_at(family, nodes, theta, problem)
        loglik += jnp.sum(data.row_weight * family.constant(data.response))
        step, mode_step = _last_step(family, *lax.stop_gradient((theta, problem, linear)))
        theta, modes = theta + step, modes + mode_step

    beta, factor, dispersion = unpack(family, model, theta)
    beta_cov, robust_cov = (
        to_x @ covariance @ to_x.T
        for covariance in uncertainty.covariances(linear, omega, len(beta), rows)
    )
    if el_level is not None:
        more["el_interval"] = uncertainty.el_intervals(
            family, nodes, theta, problem, linear, to_x, omega, rows, el_level
        )
    # A variance that the search has all but driven to zero is zero.
    loading = matmul(c.z.to_user(), factor * (short_sum(factor**2) > 1e-11)[:, None])
    return Fit(
        beta=to_x @ beta,
        se=jnp.where(model.fixed, jnp.sqrt(jnp.where(model.fixed, jnp.diag(beta_cov), 1.0)), 0.0),
        beta_cov=beta_cov,
        robust_cov=robust_cov,
        random_cov=matmul(loading, loading.T),
        dispersion=dispersion,
        loglik=loglik,
        effects=matvec(loading, modes),
        effects_cov=matmul(loading, matmul(inverse, loading.T)),
        singular=jnp.any(c.z.usable & (jnp.abs(jnp.diag(factor)) < 1e-4)),
        status=first_failure(),
        iterations=jnp.int32(0),
        change=jnp.zeros(()),
        **more,
    )
