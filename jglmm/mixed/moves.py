"""The moves that the polish may try from a fitted model, with the change that each promises.

A move adds, drops or swaps fixed terms, adds or drops a random term, or sets outlying rows aside.
Columns p to 2p - 1 stand for the subject means of columns 0 to p - 1. A mean is on offer while its
column is selected: a covariate that merely correlates with the random intercept then loses its
place to its mean.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jglmm.families import Family
from jglmm.mixed.candidates import Candidates
from jglmm.mixed.criterion import Prices
from jglmm.mixed.data import Data
from jglmm.mixed.fixed_step import term_totals, term_widths
from jglmm.mixed.loop import Estimate, matching, members
from jglmm.mixed.screening import Entry, entry_gains, screen, worth_of_effects
from jglmm.mixed.tuning import entry_prices
from jglmm.mixed.working import Precision, precision, pseudo_response
from jglmm.numerics.small import matvec, short_sum, solve_on, take

# A move is fitted if its promise is within these shares of paying for itself.
_ADD_FIXED, _DROP_FIXED, _ADD_RANDOM, _DROP_RANDOM, _SET_ASIDE = 0.75, 1.4, 0.55, 1.6, 0.45


class Moves(NamedTuple):
    """M moves. Each switches up to two fixed terms and one random term; -1 is none."""

    change: Array  # (M,) the predicted change in the criterion; infinite if not worth a fit
    fixed: Array  # (M,) term labels
    other_fixed: Array
    random: Array


class Outlook(NamedTuple):
    moves: Moves
    entry: Entry
    suspects: Array  # (N,) the rows that the last move sets aside
    too_wide: Array  # the width of a promising term that cannot fit
    inflation: Array  # multiplies the prices of fixed terms


def fixed_label(c: Candidates, index: Array) -> Array:
    """The term of each column or subject mean."""
    p = len(c.terms.fixed_term)
    return jnp.where(index >= p, p, 0) + take(c.terms.fixed_term, original(index, p), -1)


def original(index: Array, p: int) -> Array:
    return jnp.where(index >= p, index - p, index)


def columns_or_means(c: Candidates, index: Array, rows: Data) -> Array:
    p = len(c.terms.fixed_term)
    column = original(index, p)
    means = rows.to_rows(take(c.means, column))
    return c.x.take(column).apply(jnp.where(index >= p, means, take(rows.x, column)))


@jax.jit(static_argnames=("family", "hierarchy"))
def outlook(
    c: Candidates,
    family: Family,
    prices: Prices,
    model: Estimate,
    modes: Array,
    row_score: Array,
    inflation: Array,
    hierarchy: bool,
) -> Outlook:
    """Look around from a Laplace fit, given its modes and rows' scores, and the last inflation."""
    data, term = c.data, c.terms.random_term
    working = pseudo_response(data, family, model.eta, model.dispersion)
    p = precision(c.on(model.random), working.weight, model.factor)
    leverage = p.leverage()
    # It never falls, so that the search cannot cycle.
    inflation = jnp.maximum(inflation, _inflation(family, p, leverage, row_score))
    prices = prices._replace(fixed=inflation * prices.fixed)
    fixed, random = members(model.fixed, len(prices.width)), members(model.random, len(term))
    has_parent = (c.terms.parent >= 0) & hierarchy
    locked = c.terms.fixed_forced | c.parents(random & has_parent)
    fixed_moves, saving, too_wide = _fixed_moves(c, p, prices, model, row_score, fixed, locked)

    residual = working.response - (model.eta - data.offset)
    entry = entry_gains(c, p, working.weight * residual, has_parent, modes)
    width = term_widths(term)
    others = jnp.sum(take(c.terms.block, model.random, -1) == c.terms.block[:, None], 1)
    others = jnp.where(random, others - width, others)
    price = width * (prices.random + prices.covariance * (others + (width - 1) / 2))
    first = c.slope_allowed & (term == jnp.arange(len(term)))

    gain = term_totals(entry.gain, term)
    cost = price + entry_prices(c, prices, has_parent, fixed)
    promising = first & ~random & (gain > _ADD_RANDOM * cost)
    none = jnp.full_like(term, -1)
    additions = Moves(jnp.where(promising, cost - gain, jnp.inf), none, none, term)

    slots = model.random
    totals = p.totals(residual) + matvec(p.information, model.effects)
    loss = worth_of_effects(p, totals, take(term, slots, -1))
    pinned = c.terms.random_forced | (c.z.intercept & (random.sum() > 1))
    parent = take(jnp.where(has_parent, c.terms.parent, -1), slots, -1)
    label, cost = take(term, slots, -1), take(price, slots)
    loose = take(first & ~pinned, slots)
    alone = jnp.where(loose & (loss < _DROP_RANDOM * cost), loss - cost, jnp.inf)
    # Dropping a slope frees its fixed effect, which may be worth dropping too.
    freed = matvec(matching(parent, model.fixed), saving)
    cost, none = cost + freed, jnp.full_like(slots, -1)
    together = jnp.where(loose & (freed > 0) & (loss < _DROP_RANDOM * cost), loss - cost, jnp.inf)
    drops = Moves(alone, none, none, label), Moves(together, fixed_label(c, parent), none, label)

    suspects = _suspects(c, family, prices, model, leverage)
    set_aside = Moves(jnp.where(suspects.any(), -1e9, jnp.inf)[None], *[none[:1]] * 3)
    moves = zip(*fixed_moves, additions, *drops, set_aside, strict=True)
    return Outlook(Moves(*map(jnp.concatenate, moves)), entry, suspects, too_wide, inflation)


def _inflation(family: Family, p: Precision, leverage: Array, row_score: Array) -> Array:
    """How much too large Laplace's likelihood ratio is for a column of noise.

    With binary responses and large effects, Laplace's method overshoots D, and the variance of
    the score then exceeds the information. The trace of P understates that information (by 14% on
    the toenail data), which 1.15 allows for. Other responses have a dispersion for the excess.
    """
    data = p.data
    if not family.is_binary(data.trials):
        return jnp.ones(())
    omega, times = data.to_rows(data.subject_weight), jnp.where(data.weight > 0, data.weight, 1.0)
    ratio = (omega @ (row_score**2 / times)) / (omega @ (p.weight * (1 - leverage / times)))
    return jnp.maximum(ratio / 1.15, 1.0)


def _fixed_moves(
    c: Candidates,
    p: Precision,
    prices: Prices,
    model: Estimate,
    row_score: Array,
    fixed: Array,
    locked: Array,
) -> tuple[list[Moves], Array, Array]:
    """Moves on fixed terms, and what dropping each selected term would save."""
    size, capacity, data = len(fixed), len(model.fixed), c.data
    scores = data.to_rows(data.subject_weight) * row_score
    index, too_wide = screen(
        c, p, prices, c.fixed_scores(scores), jnp.zeros(size), ~fixed, capacity, capacity
    )
    varies = (c.between_share < 1 - 1e-9) & (c.between_share > 1e-9)
    has_mean = take(varies, model.fixed, False) & (model.fixed < size)
    has_mean &= short_sum(matching(model.fixed + size, model.fixed)) == 0
    index = jnp.concatenate([model.fixed, jnp.where(has_mean, model.fixed + size, -1), index])
    columns, label = partial(columns_or_means, c, index), fixed_label(c, index)
    gram, k = p.gram(columns), capacity
    score = data.total(lambda rows: rows.weight @ columns(rows), scores)

    # Regress the other columns on the selected ones.
    inside = model.fixed >= 0
    solved = solve_on(gram[:k, :k], inside, jnp.hstack([jnp.eye(k), gram[:k, k:]]))
    covariance, regression = solved[:, :k], solved[:, k:]
    remainder = gram[k:, k:] - gram[k:, :k] @ regression + 1e-8 * jnp.diag(jnp.diag(gram)[k:])
    score = score[k:] - score[:k] @ regression
    loss = _term_statistics(covariance, model.beta, label[:k])
    gain = _term_statistics(remainder, score, label[k:])

    column = original(index, size)
    price, single = take(prices.fixed, column), take(prices.width, column) == 1
    first = (label == index) & (index >= 0)
    forced = take(c.terms.fixed_forced, column[:k]) & (model.fixed < size)
    loose = first[:k] & ~(take(locked, column[:k]) & (model.fixed < size))
    drop = jnp.where(loose & (loss < _DROP_FIXED * price[:k]), loss - price[:k], jnp.inf)
    add = jnp.where(first[k:] & (gain > _ADD_FIXED * price[k:]), price[k:] - gain, jnp.inf)

    variance = jnp.where(inside, jnp.diag(covariance), 1.0)[:, None]
    after = (score + regression * model.beta[:, None] / variance) ** 2 / (
        jnp.diag(remainder) + regression**2 / variance + 1e-300
    )
    swappable = (loose & single[:k])[:, None] & first[k:] & single[k:] & (index[k:] < size)
    swap = jnp.where(swappable, loss[:, None] - after, jnp.inf)
    best = jnp.min(swap, 1)
    none = jnp.full_like(label, -1)
    moves = [
        Moves(jnp.concatenate([drop, add]), label, none, none),
        Moves(
            jnp.where(best < 0.5, best, jnp.inf),
            label[:k],
            label[k:][jnp.argmin(swap, 1)],
            none[:k],
        ),
    ]
    return moves, jnp.where(forced, 0.0, price[:k] - loss), too_wide


def _term_statistics(matrix: Array, vector: Array, label: Array) -> Array:
    """For each column, v' M^-1 v over the columns of its term."""
    together = label[:, None] == label
    return matvec(together, vector * solve_on(matrix * together, label >= 0, vector))


def _suspects(
    c: Candidates, family: Family, prices: Prices, model: Estimate, leverage: Array
) -> Array:
    """The rows that promise most if left out, one a subject; an outlier hides much of its gain."""
    data, response = c.data, c.data.response
    fitted = family.kernel(response, model.eta, model.dispersion)
    deviance = 2 * (family.saturated(response, model.dispersion) - fitted)
    share = leverage / jnp.maximum(data.weight, 1.0)
    gain = jnp.where(data.weight > 0, deviance / jnp.maximum(1 - share, 1e-3), 0.0)
    worst = jnp.zeros_like(data.subject_weight).at[data.subject].max(gain)
    least = jnp.maximum(_SET_ASIDE * prices.outlier, worst.max() / 2)
    return (gain > least) & (gain >= data.to_rows(worst))
