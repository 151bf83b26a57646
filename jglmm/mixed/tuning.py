"""The two steps with their levels tuned inside each pass.

Given the pseudo-response, each step is a cheap linear problem, so a whole path of levels costs
little. Each step keeps the support on its path that the working model's criterion likes best.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jglmm.mixed.candidates import Candidates
from jglmm.mixed.criterion import Prices
from jglmm.mixed.fixed_step import solve_on_gram, term_totals, term_widths
from jglmm.mixed.loop import FixedChoice, Pass, RandomChoice, matching, members
from jglmm.mixed.random_step import effect_sizes, random_step
from jglmm.mixed.screening import entry_gains, screen, worth_of_effects
from jglmm.mixed.variance import subject_scores
from jglmm.mixed.working import precision, projection
from jglmm.numerics.small import matvec, restrict, short_sum, solve_on, take, top
from jglmm.penalties import Penalty

FIXED_LEVELS = 10
RANDOM_LEVELS = 10


class Path(NamedTuple):
    """L penalty levels on C columns, from the last pass of the loop."""

    index: Array  # type: ignore[assignment]  # (C,) the columns, or -1
    level: Array  # (L,) falling
    size: Array  # (L, C) standardised: a z statistic, or s_k b*_k
    criterion: Array  # (L,) of the working model, less its least value
    chosen: Array  # the level of least criterion


def _path(index: Array, level: Array, size: Array, criterion: Array) -> Path:
    return Path(index, level, size, criterion - jnp.min(criterion), jnp.argmin(criterion))


def _falling(highest: Array, lowest: float, count: int) -> Array:
    highest = jnp.maximum(1.01 * highest, 2 * lowest)
    return highest * (lowest / highest) ** jnp.linspace(0, 1, count)


def tuned_fixed_step(this: Pass, prices: Prices, penalty: Penalty, hierarchy: bool) -> FixedChoice:
    """Run the path of (7) on the selected columns and the best others, and refit its supports."""
    c, old, p = this.candidates, this.estimate, this.precision
    size, capacity = len(prices.width), len(old.fixed)
    current, forced = members(old.fixed, size), c.terms.fixed_forced
    if hierarchy:
        forced |= c.parents(members(old.random, len(c.terms.parent)))
    forced |= this.held & current
    residual = this.working.response - c.fixed_columns(old.fixed) @ old.beta
    scores = c.data.to_rows(c.data.subject_weight) * p.times(residual)
    priority = jnp.where(forced, 2.0, jnp.where(current, 1.0, 0.0))
    score = c.fixed_scores(scores)
    index, too_wide = screen(c, p, prices, score, priority, ~this.held, capacity, 2 * capacity)

    gram, term = p.gram(partial(c.fixed_columns, index)), take(c.terms.fixed_term, index, -1)
    linear = take(score, index) + gram @ matvec(matching(index, old.fixed), old.beta)
    scale = lax.rsqrt(jnp.where(jnp.diag(gram) > 0, jnp.diag(gram), 1.0))
    gram, linear = gram * jnp.outer(scale, scale), linear * scale
    # A column that repeats those before it is left out, so that no support is singular.
    usable = (index >= 0) & (jnp.diag(jnp.linalg.cholesky(restrict(gram, index >= 0))) > 1e-4)
    unpenalised = take(forced, index) & usable
    gram, linear = restrict(gram, usable), jnp.where(usable, linear, 0.0)

    base = solve_on(gram, unpenalised, linear)
    levels = _falling(jnp.max(jnp.abs(linear - gram @ base)), 1.5, FIXED_LEVELS)
    shares = jnp.where(unpenalised, 0.0, jnp.sqrt(take(prices.width, index, 1.0)))
    path = jax.vmap(
        lambda level: (
            solve_on_gram(gram, linear, term, penalty, level * shares, base, 0.1, 40).value
        )
    )(levels)

    # The support that came in competes too, so a step never makes the criterion worse.
    supports = (jnp.vstack([path != 0, take(current, index)]) & usable) | unpenalised
    refits = jax.vmap(lambda support: solve_on(gram, support, linear))(supports)
    criteria = short_sum(supports * take(prices.fixed / prices.width, index) - refits * linear)
    # The working model is local: it misjudges the loss of many firm terms at once.
    variances = jnp.diag(solve_on(gram, supports[-1], jnp.eye(len(gram))))
    firm = supports[-1] & (refits[-1] ** 2 > take(prices.fixed, index) * variances)
    trusted = jnp.where(jnp.sum(firm & ~supports, 1) <= 2, criteria, jnp.inf)
    counts = supports.sum(1)
    best = jnp.argmin(jnp.where(counts <= capacity, trusted, jnp.inf))
    place = top(jnp.where(supports[best], size - index, 0), capacity)
    chosen = take(index, place, -1)
    return FixedChoice(
        fixed=chosen,
        beta=take(refits[best] * scale, place),
        columns=c.fixed_columns(chosen),
        wanted=jnp.maximum(counts[jnp.argmin(trusted)] + too_wide, forced.sum()),
        report=_path(index, levels, path, criteria[:-1]),
    )


def entry_prices(c: Candidates, prices: Prices, has_parent: Array, fixed: Array) -> Array:
    """What each random term costs in fixed effects that hierarchy would bring along."""
    parent = c.terms.parent
    share = take(prices.fixed / prices.width, parent) * (has_parent & ~take(fixed, parent))
    return term_totals(share, c.terms.random_term)


def likelihood_step(
    this: Pass, fixed: FixedChoice, prices: Prices, hierarchy: bool
) -> RandomChoice:
    """Drop the effects that are worth less than their price, and add the best that is worth more.

    An effect's worth is what it adds to the working likelihood, the others staying as they are.
    """
    c, slots, p = this.candidates, this.estimate.random, this.precision
    term = c.terms.random_term
    residual = this.working.response - fixed.columns @ fixed.beta
    current = members(slots, len(term))
    has_parent = (c.terms.parent >= 0) & hierarchy
    entry = entry_gains(c, p, p.times(residual), has_parent)
    losses = worth_of_effects(p, p.totals(residual), take(term, slots, -1))
    width = term_widths(term)
    price = width * (prices.random + prices.covariance * (current.sum() - current))
    parents = entry_prices(c, prices, has_parent, members(fixed.fixed, len(prices.width)))
    kept_worth = losses @ jnp.asarray(slots[:, None] == jnp.arange(len(term)), float)
    worth = jnp.where(current, kept_worth, term_totals(entry.gain, term) - parents)
    # A diagonal D gains nothing from covariances, so those that are in pay for none.
    surplus = jnp.where(
        c.slope_allowed, worth - jnp.where(current, width * prices.random, price), -1e9
    )

    kept = c.complete(current & (surplus > 0))
    entering = ~current & (surplus > 0)
    added = c.complete(
        kept | (entering & (term == term[jnp.argmax(jnp.where(entering, surplus, 0))]))
    )
    fits = added.sum() <= len(slots)

    index = top(
        jnp.where(c.slope_allowed, 1e3 + jnp.maximum(worth, -999), 0),
        min(len(term), 2 * len(slots)),
    )
    variance = jnp.where(
        current, short_sum(p.factor**2) @ matching(slots, jnp.arange(len(term))), entry.variance
    )
    nested = jnp.tril(jnp.ones((len(index) + 1, len(index))), -1) * (index >= 0)
    path = _path(
        index,
        jnp.append(jnp.maximum(take(worth, index), 0.0), 0.0),
        nested * take(jnp.sqrt(variance * entry.information), index),
        -nested @ take(surplus / width, index),
    )
    wanted = jnp.where(fits, added.sum(), c.complete(kept | entering).sum())
    return RandomChoice(jnp.where(fits, added, kept), entry.variance, wanted, path)


def group_step(
    this: Pass, fixed: FixedChoice, prices: Prices, penalty: Penalty, hierarchy: bool
) -> RandomChoice:
    """Run the path of (8), and score its nested supports by the working likelihood."""
    c, old, working = this.candidates, this.estimate, this.working
    data, term, capacity = c.data, c.terms.random_term, len(old.random)
    q = projection(data, working.weight, fixed.columns)
    forced, covariance = c.complete(c.z.intercept), old.factor @ old.factor.T

    def solve(effects: Array, level: Array) -> tuple[Array, Array]:
        levels = jnp.where(forced, 0.0, level)
        effects = random_step(
            data, working, q, covariance, penalty, levels, effects, old.random, term,
            c.slope_allowed, tolerance=0.01, max_iterations=60,
        ).value  # fmt: skip
        return effects, effect_sizes(data, q, effects, term)

    # An effect enters where the level falls to the root mean square of its standardised scores.
    scores = data.by_subject(q.times(working.response)[:, None] * data.z)
    scores /= jnp.maximum(data.subject_weight, 1e-300)[:, None]
    pull = jnp.sqrt(data.subject_weight @ scores**2 / jnp.maximum(q.weight @ data.z**2, 1e-300))
    levels = _falling(jnp.max(jnp.where(forced, 0.0, pull)), 0.8, RANDOM_LEVELS)
    _, sizes = lax.scan(solve, jnp.zeros_like(scores), levels)
    entered = jnp.sum(sizes > 0, 0) + jnp.tanh(sizes.sum(0) / RANDOM_LEVELS / 4)
    order = top(jnp.where(forced, 1e6, entered), min(len(term), capacity + 1))

    residual = working.response - fixed.columns @ fixed.beta
    p = precision(c.on(order), working.weight, jnp.zeros((len(order), len(order))))
    totals, omega = p.totals(residual), data.subject_weight

    def refit(support: Array) -> tuple[Array, Array]:
        def update(_: int, variances: Array) -> Array:
            here = p.at(jnp.diag(jnp.sqrt(variances)))
            h = jnp.diagonal(
                p.information - p.information @ here.covariance @ p.information, 0, 1, 2
            )
            squares = omega @ subject_scores(here, totals) ** 2
            return variances * squares / jnp.maximum(omega @ h, 1e-300)

        variances = lax.fori_loop(0, 8, update, jnp.where(support, 0.25, 0.0))
        return p.at(jnp.diag(jnp.sqrt(variances))).deviance(totals), variances

    label = take(term, order, -1)
    nested = jnp.tril(jnp.ones((len(order) + 1, len(order)), bool), -1) & (order >= 0)
    nested = (nested @ (label[:, None] == label)) | take(c.terms.random_forced, order)
    deviances, variances = jax.vmap(refit)(nested)
    has_parent = (c.terms.parent >= 0) & hierarchy
    parents = entry_prices(c, prices, has_parent, members(fixed.fixed, len(prices.width)))
    cost = prices.random + take(parents / term_widths(term), order)
    criteria, counts = deviances + nested @ cost, nested.sum(1)
    best = jnp.argmin(jnp.where(counts <= capacity, criteria, jnp.inf))
    placed = matching(order, jnp.arange(len(term)))
    reached = jnp.minimum(jnp.sum(take(sizes, order) > 0, 1), len(order))
    return RandomChoice(
        random=c.complete(nested[best] @ placed > 0),
        variance=variances[best] @ placed,
        wanted=counts[jnp.argmin(criteria)],
        report=_path(order, levels, take(sizes, order), criteria[reached]),
    )
