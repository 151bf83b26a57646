"""The source's estimator: equations (3) to (8), iterated at given penalty levels."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm import penalties
from jglmm.families import Family
from jglmm.mixed import loop
from jglmm.mixed.candidates import Candidates, prepare
from jglmm.mixed.criterion import prices
from jglmm.mixed.data import Capacity, Data, Terms
from jglmm.mixed.equations import PQL, Problem, differentiable, residual, reweighted, working_model
from jglmm.mixed.fixed_step import column_scales, fixed_step, term_levels, term_sizes
from jglmm.mixed.imputation import allow_for
from jglmm.mixed.loop import FixedChoice, Pass, RandomChoice
from jglmm.mixed.maximise import Model, unpack
from jglmm.mixed.moments import Moments, conditions_on, loop_weights
from jglmm.mixed.nonresponse import Missing
from jglmm.mixed.random_step import effect_scales, effect_sizes, random_step
from jglmm.mixed.refit import solved_by_loop
from jglmm.mixed.working import projection
from jglmm.numerics.implicit import mask_failed
from jglmm.numerics.precision import require_float64
from jglmm.numerics.small import matvec, spread, take, top
from jglmm.numerics.status import Status, first_failure, succeeded
from jglmm.penalties import Penalty

_SUPPORT_TOLERANCE = 2e-3


class Penalised(NamedTuple):
    """The penalised estimate, in the user's columns."""

    beta: Array  # (p,)
    random_cov: Array  # (q, q) D
    dispersion: Array
    effects: Array  # (n, q) the BLUPs
    fixed: Array  # (p,) true where selected
    random: Array  # (q,)
    status: Array
    iterations: Array
    change: Array  # the 2-norm of the last change in standardised (beta, D)
    residual: Array  # how far the last fixed step was from optimal


@jax.jit(static_argnames=("family", "penalty", "start", "capacity", "max_iterations"))
def penalised(
    data: Data,
    family: Family,
    fixed_level: ArrayLike,
    random_level: ArrayLike,
    terms: Terms = Terms(),
    *,
    penalty: Penalty = penalties.scad(),
    start: str = "data",
    capacity: Capacity = Capacity(32, 8),
    tolerance: ArrayLike = 1e-8,
    max_iterations: int = 200,
    missing: Missing | None = None,
    moments: Moments | None = None,
) -> Penalised:
    """Iterate the two penalised steps until the change in (beta, D) is below `tolerance`.

    Args:
        fixed_level, random_level: a number, or one for each column. Useful levels are near 2.5
            and 1.2. Forced terms are not penalised, and the intercept is forced.
        start: "data" takes eta from the responses. "source" is beta = 0, D = I, b = 0 and a
            dispersion of 1, and its first pass takes memory n q^2.
        capacity: the most columns the model can hold. If it wants more, the status is CAPACITY.
        missing: allows for responses that are missing not at random.
        moments: extra moment conditions, for which each pass reweights the subjects.

    Derivatives hold while the selected set stays the same. (8) gives only that set, so the
    derivative in `random_level` is zero.
    """
    require_float64()
    if start not in ("data", "source"):
        raise ValueError(f'unknown start {start!r}: choose "data" or "source"')
    data, family, response_status = allow_for(data, family, missing)
    p, q = data.x.shape[1], data.z.shape[1]
    inputs = data, moments, fixed_level, random_level
    room = Capacity(min(capacity.fixed, p), min(capacity.random, q))
    frozen, frozen_moments, *levels = lax.stop_gradient(inputs)
    c = prepare(frozen, family, terms)
    price, x = prices(c), c.x.apply(c.data.x)
    steps = loop.Steps(
        partial(_fixed, x, penalty, _unless_forced(levels[0], c.terms.fixed_forced), tolerance),
        partial(_random, penalty, _unless_forced(levels[1], c.terms.random_forced), room.random),
        subject_weights=loop_weights(frozen_moments, frozen),
    )
    first = loop.start(c, family, *room)
    if start == "source":
        first = _source_start(c, first)
        first = loop.one_pass(c, family, price, steps, first, room.random).estimate
    ending = loop.iterate(c, family, price, steps, first, tolerance, max_iterations)
    last, optimality = ending.outcome.estimate, ending.outcome.reports[0]
    status = first_failure(
        (~succeeded(response_status), response_status),
        (~succeeded(ending.status), ending.status),
        (optimality > 1e3 * tolerance, Status.STEP_LIMIT),
        (True, ending.status),
    )
    solved = solved_by_loop(family, _selected(c, family, last), ending, last.random)

    data, moments, fixed_level, _ = mask_failed(inputs, succeeded(status))
    c = prepare(data, family, terms)
    model = _selected(c, family, last)
    conditions = conditions_on(moments, data, last.fixed)
    problem = Problem(model, solved.modes, c.x.take(last.fixed), conditions)
    term = c.terms.fixed_term
    level = take(term_levels(_unless_forced(fixed_level, c.terms.fixed_forced), term), last.fixed)
    label = jnp.argmax(take(term, last.fixed, -1)[:, None] == take(term, last.fixed, -1), 1)
    theta = differentiable(partial(_residual, family, penalty), solved.theta, problem, level, label)
    beta, factor, dispersion = unpack(family, model, theta)
    precision, _, left = working_model(family, theta, problem)
    loading = loop.matching(jnp.arange(q), last.random) @ c.z.take(last.random).to_user() @ factor
    return Penalised(
        beta=c.x.coefficients(spread(beta, last.fixed, p)),
        random_cov=loading @ loading.T,
        dispersion=dispersion,
        effects=matvec(factor.T, precision.totals(left)) @ loading.T,
        fixed=loop.members(last.fixed, p),
        random=loop.members(last.random, q),
        status=status,
        iterations=ending.iterations + (start == "source"),
        change=ending.outcome.change,
        residual=optimality,
    )


def _unless_forced(level: ArrayLike, forced: Array) -> Array:
    return jnp.where(forced, 0.0, level)


def _source_start(c: Candidates, first: loop.Estimate) -> loop.Estimate:
    q = len(c.z.gain)
    return first._replace(
        random=loop.positions(c.slope_allowed),
        factor=jnp.diag(jnp.asarray(c.slope_allowed, float)),
        effects=jnp.zeros((len(first.effects), q)),
        dispersion=jnp.ones(()),
        eta=c.data.offset,
    )


def _fixed(
    x: Array, penalty: Penalty, level: Array, tolerance: ArrayLike, this: Pass
) -> FixedChoice:
    c, old, p = this.candidates, this.estimate, this.precision
    size, capacity = x.shape[1], len(old.fixed)
    solution = fixed_step(
        this.working,
        p._replace(data=p.data._replace(x=x)),
        penalty,
        level,
        start=spread(old.beta, old.fixed, size),
        term=c.terms.fixed_term,
        allowed=c.x.usable & (~this.held | loop.members(old.fixed, size)),
        working_set=2 * capacity,
        tolerance=tolerance,
    )
    selected = (term_sizes(solution.value, c.terms.fixed_term) > 0) | c.terms.fixed_forced
    largest = top(selected * (jnp.abs(solution.value) + 1 + 1e9 * c.terms.fixed_forced), capacity)
    index = top(loop.members(largest, size), capacity)
    return FixedChoice(
        index, take(solution.value, index), take(x, index), selected.sum(), solution.residual
    )


def _random(
    penalty: Penalty, level: Array, capacity: int, this: Pass, fixed: FixedChoice
) -> RandomChoice:
    """(8) gives only a support, which stays once the estimate moves by less than (8)'s error."""
    old, size = this.estimate, len(this.candidates.z.gain)
    same = RandomChoice(loop.members(old.random, size), jnp.zeros(size), jnp.sum(old.random >= 0))
    return lax.cond(
        this.held | (this.change < _SUPPORT_TOLERANCE),
        lambda: same,
        lambda: _support(penalty, level, capacity, this, fixed),
    )


def _support(
    penalty: Penalty, level: Array, capacity: int, this: Pass, fixed: FixedChoice
) -> RandomChoice:
    c, old = this.candidates, this.estimate
    data, term = c.data, c.terms.random_term
    q = projection(data, this.working.weight, fixed.columns)
    effects = random_step(
        data,
        this.working,
        q,
        old.factor @ old.factor.T,
        penalty,
        level,
        start=old.effects @ loop.matching(old.random, jnp.arange(len(term))),
        slots=old.random,
        term=term,
        allowed=c.slope_allowed,
        tolerance=_SUPPORT_TOLERANCE,
        max_iterations=300,
    ).value
    sizes = effect_sizes(data, q, effects, term)
    selected = c.complete(sizes > 0)
    always = c.complete(c.z.intercept)
    largest = top(selected * (1 + sizes + 1e9 * always), capacity)
    variance = jnp.maximum(sizes**2, 0.5) / effect_scales(data, q) ** 2
    return RandomChoice(loop.members(largest, len(term)), variance, selected.sum())


def _selected(c: Candidates, family: Family, estimate: loop.Estimate) -> Model:
    data = c.on(estimate.random)._replace(x=c.fixed_columns(estimate.fixed))
    free = (family.dispersion is not None) & (estimate.dispersion > 0)
    return Model(data, estimate.fixed >= 0, c.free(estimate.random), free, c.unit)


def _residual(
    family: Family,
    penalty: Penalty,
    theta: Array,
    problem: Problem,
    level: Array,
    term: Array,
) -> Array:
    """The working model's score, less the slope of the penalty in (7), on the selected set."""
    problem = reweighted(family, PQL, theta, problem)
    beta = unpack(family, problem.model, theta).beta
    scales = column_scales(working_model(family, theta, problem)[0])
    size = term_sizes(scales * beta, term)
    pull = penalty.slope(size, level) * scales**2 * beta / jnp.where(size > 0, size, 1.0)
    return residual(family, PQL, theta, problem).at[: len(beta)].add(-pull)
