"""The iteration that every pseudo-response estimator shares.

Each pass forms the pseudo-response, takes a fixed step and a random step, and updates D and the
dispersion, until the 2-norm of the change in (beta, D) is small. The estimators differ only in
their two steps. Everything here is in standardised columns.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.families import Family
from jglmm.mixed.candidates import Candidates, start_dispersion
from jglmm.mixed.criterion import Prices
from jglmm.mixed.variance import factor_of, small_variance, update_covariance, update_dispersion
from jglmm.mixed.working import Precision, Working, precision, pseudo_response
from jglmm.numerics.small import choose, matmul, matvec, short_sum, spread, take, top
from jglmm.numerics.status import Status, first_failure

LONGEST_STEP = 2.0  # the most that eta may change in one pass, in units


class Estimate(NamedTuple):
    """A model in `K` fixed and `A` random slots; a slot holds a column's number, or -1."""

    fixed: Array  # (K,)
    beta: Array  # (K,)
    random: Array  # (A,)
    factor: Array  # (A, A) L
    effects: Array  # (n, A) b
    dispersion: Array
    eta: Array  # (N,) with the offset


class Pass(NamedTuple):
    """What the two steps of one pass are given."""

    candidates: Candidates  # with this pass's subject weights
    estimate: Estimate
    working: Working
    precision: Precision
    held: Array  # true once a cycle has settled the support: keep to `estimate.fixed`
    change: Array | float  # in the pass before


class FixedChoice(NamedTuple):
    fixed: Array  # (K,) in rising order
    beta: Array  # (K,)
    columns: Array  # (N, K)
    wanted: Array  # how many columns the step would take if there were room
    report: Any = None


class RandomChoice(NamedTuple):
    random: Array  # (q,) true where selected
    variance: Array  # (q,) where a new effect's variance starts
    wanted: Array
    report: Any = None


class Steps(NamedTuple):
    fixed: Callable[[Pass], FixedChoice]
    random: Callable[[Pass, FixedChoice], RandomChoice]
    diagonal: bool = False  # whether D stays diagonal in the loop
    subject_weights: Callable[[Pass], Array] | None = None  # from a Lagrange solve


class Outcome(NamedTuple):
    estimate: Estimate
    criterion: Array
    wanted: tuple[Array, Array]
    reports: Any
    change: Array  # the 2-norm of the last change in (beta, D)
    settled: Array  # whether the support, eta and the dispersion have stopped moving too
    subject_weight: Array


def start(c: Candidates, family: Family, fixed: int, random: int) -> Estimate:
    """Take eta from the responses, with only the intercepts and the forced effects in the model."""
    slots = top(c.complete(c.z.intercept), random)
    return Estimate(
        fixed=top(c.terms.fixed_forced, fixed),
        beta=jnp.zeros(fixed),
        random=slots,
        factor=jnp.diag(jnp.where(slots >= 0, 0.5, 0.0)),
        effects=jnp.zeros((len(c.data.subject_weight), random)),
        dispersion=start_dispersion(c.data, family),
        eta=family.start(c.data.response),
    )


def matching(new: Array, old: Array) -> Array:
    """The matrix that moves values from the slots `old` to the slots `new`."""
    return jnp.asarray((new[:, None] == old) & (old >= 0), float)


def one_pass(
    c: Candidates,
    family: Family,
    prices: Prices,
    steps: Steps,
    old: Estimate,
    slots: int,
    estimate_dispersion: ArrayLike = True,
    held: tuple[Array, Array, Array] | None = None,
    stride: ArrayLike = 1.0,
    change: Array | float = jnp.inf,
) -> Outcome:
    """One iteration, which takes the share `stride` of the step in eta and the dispersion.

    `held` is whether to hold the support, then its fixed slots and its random slots.
    """
    data, holding = c.data, jnp.asarray(False) if held is None else held[0]
    working = pseudo_response(data, family, old.eta, old.dispersion)
    p = precision(c.on(old.random), working.weight, old.factor)
    if steps.subject_weights is not None:
        omega = steps.subject_weights(Pass(c, old, working, p, holding, change))
        data = data._replace(subject_weight=omega)
        c, p = c._replace(data=data), p._replace(data=p.data._replace(subject_weight=omega))
    given = old
    if held is not None:
        index = jnp.where(holding, held[1], old.fixed)
        given = old._replace(fixed=index, beta=matvec(matching(index, old.fixed), old.beta))
    this = Pass(c, given, working, p, holding, change)

    fixed = steps.fixed(this)
    random = steps.random(this, fixed)
    chosen = top(c.complete(random.random), slots)
    if held is not None:
        chosen = jnp.where(holding, held[2], chosen)

    # Carry D over to the new support, then move it and the dispersion towards their maximum.
    pattern, moved = c.free(chosen), matching(chosen, old.random)
    free = pattern & jnp.eye(slots, dtype=bool) if steps.diagonal else pattern
    carried = matmul(moved, old.factor)
    before = matmul(carried, carried.T)
    entering = jnp.where(short_sum(moved) > 0, 0.0, take(random.variance, chosen))
    margin = small_variance(working.weight, data.subject_weight) / c.unit**2
    factor, same_random = factor_of(before + jnp.diag(entering), free, margin), jnp.asarray(False)
    if len(old.random) == slots:
        same_random = jnp.all(chosen == old.random)
        factor = jnp.where(same_random, old.factor, factor)
    fixed_part = fixed.columns @ fixed.beta
    p = precision(c.on(chosen), working.weight, factor)
    totals = p.totals(working.response - fixed_part)
    p = p._replace(
        **lax.fori_loop(
            0, 2, lambda _, d: _moving(update_covariance(p._replace(**d), totals, free)), _moving(p)
        )
    )
    modes = matvec(p.inverse, matvec(p.factor.T, totals))
    effects = matvec(p.factor, modes)
    fitted = fixed_part + p.data.random_part(effects)
    dispersion = update_dispersion(p, family, old.eta, old.dispersion, working.response - fitted)
    dispersion = jnp.where(estimate_dispersion, dispersion, old.dispersion)

    step = jnp.where(data.weight > 0, data.offset + fitted - old.eta, 0.0) / c.unit
    eta = old.eta + stride * c.unit * jnp.clip(step, -LONGEST_STEP, LONGEST_STEP)
    drift = (dispersion - old.dispersion) / (dispersion if family.dispersion == "scale" else 1.0)
    dispersion = old.dispersion + stride * (dispersion - old.dispersion)
    deviance = data.subject_weight @ (short_sum(modes**2) + p.log_determinant)
    deviance -= 2 * data.row_weight @ family.kernel(data.response, eta, dispersion)

    kept = matvec(matching(fixed.fixed, old.fixed), old.beta)
    gone = jnp.sum(old.beta**2) - jnp.sum(kept**2)
    gone += jnp.sum(matmul(old.factor, old.factor.T) ** 2) - jnp.sum(before**2)
    same = same_random & jnp.all(fixed.fixed == old.fixed)
    squared = jnp.sum((fixed.beta - kept) ** 2) + jnp.where(same, 0.0, jnp.maximum(gone, 0.0))
    squared += jnp.sum((matmul(p.factor, p.factor.T) - before) ** 2)
    return Outcome(
        Estimate(fixed.fixed, fixed.beta, chosen, p.factor, effects, dispersion, eta),
        deviance + prices.of_fixed(fixed.fixed) + prices.of_random(pattern),
        (jnp.int32(fixed.wanted), jnp.int32(random.wanted)),
        (fixed.report, random.report),
        jnp.sqrt(squared),
        jnp.where(same, jnp.maximum(jnp.abs(drift), jnp.max(jnp.abs(step))), jnp.inf),
        data.subject_weight,
    )


def _moving(p: Precision) -> dict[str, Array]:
    """The fields of P that change with D."""
    return {
        name: getattr(p, name) for name in ("factor", "inverse", "covariance", "log_determinant")
    }


class _State(NamedTuple):
    outcome: Outcome
    iteration: Array
    supports: Array  # (max_iterations, K + A) the slots after each pass
    criteria: Array  # (max_iterations,)
    wishes: Array  # (max_iterations, 2) the slots of each kind that each pass wanted
    held: tuple[Array, Array, Array]
    stride: Array


class Ending(NamedTuple):
    outcome: Outcome
    iterations: Array
    status: Array


def iterate(
    c: Candidates,
    family: Family,
    prices: Prices,
    steps: Steps,
    first: Estimate,
    tolerance: ArrayLike,
    max_iterations: int,
    estimate_dispersion: ArrayLike = True,
) -> Ending:
    """Repeat `one_pass` until the change in (beta, D) is below `tolerance`.

    Steps get shorter whenever the change fails to shrink. A support that is entered for the third
    time marks a cycle. The loop then holds the support of that cycle with the least criterion,
    converges on it, and ends with the status CYCLE.
    """
    k, a = len(first.fixed), len(first.random)

    @jax.jit
    def advance(
        estimate: Estimate, held: tuple[Array, Array, Array], stride: Array, change: Array
    ) -> Outcome:
        return one_pass(
            c, family, prices, steps, estimate, a, estimate_dispersion, held, stride, change
        )

    def converged(outcome: Outcome) -> Array:
        return (outcome.change < tolerance) & (outcome.settled < 20 * tolerance)

    def step(s: _State) -> _State:
        outcome = advance(s.outcome.estimate, s.held, s.stride, s.outcome.change)
        support = jnp.concatenate([outcome.estimate.fixed, outcome.estimate.random])
        supports = s.supports.at[s.iteration].set(support)
        criteria = s.criteria.at[s.iteration].set(outcome.criterion)
        wishes = s.wishes.at[s.iteration].set(jnp.stack(outcome.wanted))
        visits = jnp.all(supports == support, 1)
        entries = visits & ~jnp.roll(visits, 1)
        passes = jnp.arange(max_iterations)
        since = jnp.max(jnp.where(entries & (passes < s.iteration), passes, 0))
        best = supports[jnp.argmin(jnp.where(passes >= since, criteria, jnp.inf))]
        cycle = (entries.sum() >= 3) & ~s.held[0]
        # A cycle that passes through a model too large to hold may be the capacity's doing.
        most = jnp.max(jnp.where((passes >= since)[:, None], wishes, 0), 0)
        wanted = choose(
            cycle, (most[0], most[1]), choose(s.held[0], s.outcome.wanted, outcome.wanted)
        )
        held = choose(cycle, (cycle, best[:k], best[k:]), s.held)
        growing = (outcome.change > 0.9 * s.outcome.change) & (s.iteration > 2)
        stride = jnp.where(growing, jnp.maximum(0.7 * s.stride, 0.35), s.stride)
        return _State(
            outcome._replace(wanted=wanted),
            s.iteration + 1,
            supports,
            criteria,
            wishes,
            held,
            stride,
        )

    free = (jnp.asarray(False), first.fixed, first.random)
    blank = jax.tree.map(
        lambda s: jnp.zeros(s.shape, s.dtype),
        advance.eval_shape(first, free, jnp.ones(()), jnp.ones(())),
    )
    last = lax.while_loop(
        lambda s: (
            ~converged(s.outcome) & ~jnp.isnan(s.outcome.change) & (s.iteration < max_iterations)
        ),
        step,
        _State(
            blank._replace(estimate=first, change=jnp.full((), jnp.inf)),
            jnp.int32(0),
            jnp.full((max_iterations, k + a), -2, jnp.int32),
            jnp.full(max_iterations, jnp.inf),
            jnp.zeros((max_iterations, 2), jnp.int32),
            free,
            jnp.ones(()),
        ),
    )
    outcome = last.outcome
    status = first_failure(
        (~jnp.isfinite(outcome.change + outcome.criterion), Status.NON_FINITE),
        ((outcome.wanted[0] > k) | (outcome.wanted[1] > a), Status.CAPACITY),
        (~converged(outcome), Status.STEP_LIMIT),
        (last.held[0], Status.CYCLE),
    )
    return Ending(outcome, last.iteration, status)


def positions(used: Array) -> Array:
    """The slots that leave each used column where it is."""
    return jnp.where(used, jnp.arange(len(used), dtype=jnp.int32), -1)


def members(slots: Array, size: int) -> Array:
    """Which of `size` columns are in `slots`."""
    return spread(jnp.ones(len(slots), bool), slots, size)
