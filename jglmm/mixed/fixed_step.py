"""The fixed step, equation (7):

    beta minimises 1/2 (Y - X beta)'P(Y - X beta) + sum over terms of pen(size of the term).

A term's size is the norm of s_j beta_j over its columns, where s_j^2 = (X'PX)_jj, so a single
column's size is a z statistic. A term with df columns has the level times sqrt(df).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.mixed.working import Precision, Working
from jglmm.numerics.proximal import Solution, minimise, optimality_residual
from jglmm.numerics.small import short_sum, spread, take, top
from jglmm.penalties import Penalty


def term_totals(values: Array, term: Array) -> Array:
    """For each column, the sum of `values` over the columns of its term."""
    return jax.ops.segment_sum(values, term, len(term))[term]


def term_widths(term: Array) -> Array:
    """For each column, the number of columns in its term."""
    return term_totals(jnp.ones(len(term)), term)


def column_scales(p: Precision) -> Array:
    """s_j; a column of zeros gets 1."""
    x = p.data.x
    squared = p.data.subject_weight @ p.diagonals(x, p.cross(x))
    return jnp.sqrt(jnp.where(squared > 0, squared, 1.0))


def term_sizes(standardised: Array, term: Array) -> Array:
    """For each column, the norm of its term; the derivative at zero is zero."""
    squared = term_totals(standardised**2, term)
    return jnp.where(squared > 0, jnp.sqrt(jnp.where(squared > 0, squared, 1.0)), 0.0)


def term_levels(level: ArrayLike, term: Array) -> Array:
    return jnp.sqrt(term_widths(term)) * level


def _terms(p: Precision, term: Array | None) -> Array:
    return jnp.arange(p.data.x.shape[1]) if term is None else term


@jax.jit(static_argnames="penalty")
def fixed_objective(
    beta: Array,
    working: Working,
    p: Precision,
    penalty: Penalty,
    level: ArrayLike,
    term: Array | None = None,
) -> Array:
    """The value of (7), with X = `p.data.x`. `level` is a number, or one for each column."""
    term = _terms(p, term)
    residual = working.response - p.data.x @ beta
    values = penalty.value(term_sizes(column_scales(p) * beta, term), term_levels(level, term))
    width = term_widths(term)
    return p.score(residual, residual) / 2 + jnp.sum(values / width)


def whole_terms(priority: Array, term: Array, width: Array, size: int) -> Array:
    """The `size` columns of highest priority, less any term that does not fit whole; then -1."""
    index = top(priority, size)
    label = take(term, index, -1)
    present = short_sum(jnp.asarray(label[:, None] == label, float))
    return jnp.where(present == take(width, index), index, -1)


def solve_on_gram(
    gram: Array,
    linear: Array,
    term: Array,
    penalty: Penalty,
    levels: Array,
    start: Array,
    tolerance: ArrayLike,
    max_iterations: int,
) -> Solution:
    """(7) on a few columns, given their X'PX and X'PY scaled to a unit diagonal."""
    together = jnp.asarray(term[:, None] == term, float)
    return minimise(
        lambda c: gram @ c,
        linear,
        lambda c: jnp.sqrt(together @ c**2),
        lambda size: penalty.slope(size, levels),
        start,
        tolerance,
        max_iterations,
    )


class _Round(NamedTuple):
    standardised: Array  # s_j beta_j
    gradient: Array
    violation: Array
    number: Array


@jax.jit(static_argnames=("penalty", "working_set"))
def fixed_step(
    working: Working,
    p: Precision,
    penalty: Penalty,
    level: ArrayLike,
    start: Array | None = None,
    term: Array | None = None,
    allowed: ArrayLike = True,
    working_set: int = 64,
    tolerance: ArrayLike = 1e-10,
) -> Solution:
    """Solve (7) from `start`, with X = `p.data.x`; columns that are not `allowed` stay at zero.

    Each round solves on the `working_set` columns that are non-zero or most want to be, so time
    and memory are linear in p. If the solution needs more, its residual stays large.
    """
    x, term = p.data.x, _terms(p, term)
    scales, levels = column_scales(p), term_levels(level, term)
    width, size = term_widths(term), min(working_set, len(term))

    def assess(standardised: Array, number: Array) -> _Round:
        gradient = -p.score(x, working.response - x @ (standardised / scales)) / scales
        violation = optimality_residual(
            standardised,
            gradient,
            lambda c: term_sizes(c, term),
            lambda t: penalty.slope(t, levels),
        )
        return _Round(standardised, gradient, jnp.where(allowed, violation, 0.0), number)

    def improve(r: _Round) -> _Round:
        pull = term_sizes(r.gradient, term) / (levels + 1e-9)
        priority = jnp.where(term_sizes(r.standardised, term) > 0, 1e30, 1 + pull)
        index = whole_terms(jnp.where(allowed, priority, 0.0), term, width, size)
        gram = p.gram(lambda rows: take(rows.x, index) / take(scales, index, 1.0))
        current = take(r.standardised, index)
        linear = gram @ current - take(r.gradient, index)
        label, chosen_levels = take(term, index, -1), take(levels, index)
        solved = solve_on_gram(
            gram, linear, label, penalty, chosen_levels, current, tolerance / 4, 2000
        )
        return assess(spread(solved.value, index, len(term)), r.number + 1)

    first = jnp.zeros(len(term)) if start is None else jnp.where(allowed, start * scales, 0.0)
    last = lax.while_loop(
        lambda r: (jnp.max(r.violation) > tolerance) & (r.number < 8),
        improve,
        assess(first, jnp.int32(0)),
    )
    return Solution(last.standardised / scales, jnp.max(last.violation), last.number)
