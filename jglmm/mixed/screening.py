"""Score statistics: what the working model says a term is worth, without fitting it.

Every figure here is a change in -2 log-likelihood.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.mixed.candidates import Candidates
from jglmm.mixed.criterion import Prices
from jglmm.mixed.fixed_step import term_totals, whole_terms
from jglmm.mixed.working import Precision
from jglmm.numerics.small import invert, matmul, matvec, outer, short_sum


def screen(
    c: Candidates,
    p: Precision,
    prices: Prices,
    score: Array,
    priority: Array,
    others: ArrayLike,
    capacity: int,
    size: int,
) -> tuple[Array, Array]:
    """The columns of positive `priority`, and the most promising `others`: `size` in all.

    `score` is X'Pr. To spare a pass over X, a column's information is taken from how it varies
    within and between subjects. Also returns the width of a promising term too wide to look at.
    """
    omega, term = c.data.subject_weight, c.terms.fixed_term
    rows = c.data.row_weight.sum()
    within = c.data.to_rows(omega) @ p.weight / rows
    totals = p.totals(jnp.ones_like(p.weight))
    between = within - omega @ short_sum(totals * matvec(p.covariance, totals)) / rows
    information = rows * c.unit**2 * (within + (between - within) * c.between_share)
    promise = term_totals(score**2 / information, term) / prices.fixed
    wide = prices.width > capacity
    ranked = jnp.where(c.x.usable & ~wide & others, jnp.minimum(promise, 1e20) + 1e-20, 0.0)
    size = min(size, len(term))
    index = whole_terms(jnp.where(priority > 0, 1e30 * priority, ranked), term, prices.width, size)
    return index, jnp.max(jnp.where(wide & (promise > 0.5), prices.width, 0))


class Entry(NamedTuple):
    """For each column of Z, as a new effect b_k = loading'v + noise."""

    gain: Array  # (q,)
    variance: Array  # (q,) of the noise
    loading: Array  # (q, a)
    information: Array  # (q,) a subject's, on average


def entry_gains(
    c: Candidates, p: Precision, scores: Array, with_mean: Array, modes: Array | None = None
) -> Entry:
    """The gain from each new random effect, with its mean where `with_mean`.

    With u_i and h_i a subject's score and information for the effect, a variance t gains
    sum_i [t u^2 / (1 + t h) - log(1 + t h)]. Given the `modes` v of the present effects, the part
    of u that they predict is credited to covariances first.
    """
    data, omega = c.data, c.data.subject_weight
    u = data.by_subject(scores[:, None] * data.z)
    cross = p.cross(data.z)
    h = p.diagonals(data.z, cross)
    total = omega @ h
    mean = jnp.where(with_mean, omega @ u / jnp.maximum(total, 1e-300), 0.0)
    gain, u = mean**2 * total, u - h * mean
    loading = jnp.zeros((len(total), len(p.factor)))
    if modes is not None:
        weighted, identity = omega[:, None] * modes, jnp.eye(len(p.factor))
        expected = jnp.tensordot(
            omega[:, None, None] * matmul(p.factor, p.inverse), cross, ((0, 1), (1, 0))
        )
        score = u.T @ weighted - expected.T
        information = jnp.tensordot(h, outer(weighted, modes), (0, 0)) + identity
        loading = matvec(invert(information)[0], score)
        gain, u = gain + short_sum(loading * score), u - h * matvec(loading, modes)

    def scoring(_: int, t: Array) -> Array:
        weight = 1 / (1 + t * h) ** 2
        return jnp.maximum(omega @ (weight * (u**2 - h)) / (omega @ (weight * h**2) + 1e-300), 0.0)

    t = lax.fori_loop(0, 3, scoring, jnp.zeros_like(total))
    gain += jnp.maximum(omega @ (t * u**2 / (1 + t * h) - jnp.log1p(t * h)), 0.0)
    return Entry(gain, jnp.minimum(t, 2.0), loading, total / omega.sum())


def worth_of_effects(p: Precision, totals: Array, term: Array) -> Array:
    """For each slot, the loss from taking its term out of D and changing nothing else."""
    remaining = jnp.vstack([term[:, None] != term, jnp.ones(len(term), bool)])
    deviances = jax.vmap(lambda kept: p.at(p.factor * kept[:, None]).deviance(totals))(remaining)
    return deviances[:-1] - deviances[-1]
