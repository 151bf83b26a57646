"""The polish: the loop proposes a model, and the criterion decides.

It fits the proposal by Laplace's method with a full D, tries the most promising move, and keeps
the move if the criterion falls. It stops when no promising move is left. Setting a row aside
is a move with a high price, so that one wrong number cannot buy a random slope.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jglmm.families import Family
from jglmm.mixed.candidates import Candidates
from jglmm.mixed.criterion import Prices
from jglmm.mixed.loop import Ending, Estimate, matching, members
from jglmm.mixed.maximise import Model, maximise, modes_of, unpack, warm_start
from jglmm.mixed.moves import Moves, Outlook, columns_or_means, original, outlook
from jglmm.numerics.small import choose, matmul, matvec, short_sum, take, top
from jglmm.numerics.status import Status, first_failure

_TOLERANCE = 0.02  # on the criterion


class Polished(NamedTuple):
    model: Estimate
    criterion: Array
    outliers: Array  # (N,)
    wanted: tuple[Array, Array]
    fits: Array
    status: Array


class _State(NamedTuple):
    model: Estimate
    modes: Array
    criterion: Array  # infinite until the first fit
    outlook: Outlook
    outliers: Array
    allowance: Array  # what those rows add to the criterion
    wanted: tuple[Array, Array]
    fits: Array


def _moved(c: Candidates, s: _State, move: Moves, hierarchy: bool) -> tuple[Estimate, Array, Array]:
    """The model after `move`, as a start for its fit, and how many slots of each kind it needs."""
    old, term, entry = s.model, c.terms.fixed_term, s.outlook.entry
    size = len(term)
    random = members(old.random, len(c.terms.parent))
    random = c.complete(random ^ (c.terms.random_term == move.random))
    labels = jnp.concatenate([term, term + size])
    fixed = members(old.fixed, 2 * size) ^ (labels == move.fixed) ^ (labels == move.other_fixed)
    if hierarchy:
        fixed |= jnp.pad(c.parents(random), (0, size))
    index, slots = top(fixed, len(old.fixed)), top(random, len(old.random))

    moved = matching(slots, old.random)
    new = (slots >= 0) & (short_sum(moved) == 0)
    loading = matmul(moved, old.factor) + new[:, None] * take(entry.loading.T, slots).T
    model = old._replace(
        fixed=index,
        beta=matvec(matching(index, old.fixed), old.beta),
        random=slots,
        factor=jnp.hstack([loading, jnp.diag(new * jnp.sqrt(take(entry.variance, slots)))]),
        effects=matvec(loading, s.modes),
    )
    return model, fixed.sum(dtype=jnp.int32), random.sum(dtype=jnp.int32)


def proposal(ending: Ending, first: Estimate, slots: int) -> Polished:
    """The loop's model, or its `first` if it broke down, with `slots` to hold subject means too."""
    model, criterion, wanted = ending.outcome[:3]
    model = choose(ending.status == Status.NON_FINITE, first, model)
    more = (0, slots - len(model.fixed))
    model = model._replace(
        fixed=jnp.pad(model.fixed, more, constant_values=-1), beta=jnp.pad(model.beta, more)
    )
    return Polished(
        model, criterion, jnp.zeros(len(model.eta), bool), wanted, jnp.int32(0), ending.status
    )


def polish(
    c: Candidates, family: Family, prices: Prices, proposed: Polished, hierarchy: bool
) -> Polished:
    """Search from the proposal, unless that has outgrown the capacity already."""
    first, skip = proposed.model, proposed.status == Status.CAPACITY
    capacity = len(first.fixed), len(first.random)
    max_fits = 30 + 4 * sum(capacity)

    def without(outliers: Array) -> Candidates:
        return c._replace(data=c.data._replace(weight=jnp.where(outliers, 0.0, c.data.weight)))

    def of_fixed(model: Estimate) -> Array:
        return prices.of_fixed(original(model.fixed, len(prices.width)))

    def attempt(s: _State) -> _State:
        moves, unfitted = s.outlook.moves, jnp.isinf(s.criterion)
        next_move = jnp.argmin(moves.change)
        move = Moves(*(jnp.where(unfitted, -1, field[next_move]) for field in moves))
        trial, *wanted = _moved(c, s, move, hierarchy)
        fits = (wanted[0] <= capacity[0]) & (wanted[1] <= capacity[1])

        aside = s.outlook.suspects & (next_move == len(moves.change) - 1) & ~unfitted
        kept, pattern = without(s.outliers | aside), c.free(trial.random)
        data = kept.on(trial.random)._replace(x=columns_or_means(c, trial.fixed, c.data))
        model = Model(
            data, trial.fixed >= 0, pattern, jnp.asarray(family.dispersion is not None), c.unit
        )
        price = of_fixed(trial) + prices.of_random(pattern)
        to_beat = s.criterion - (s.outlook.inflation - 1) * (of_fixed(trial) - of_fixed(s.model))
        goal = jnp.where(aside.any(), -jnp.inf, (price + s.allowance - to_beat) / 2)
        goal = jnp.where(fits, goal, jnp.inf)
        best = maximise(family, model, *warm_start(family, model, trial), _TOLERANCE, goal, 1)
        beta, factor, dispersion = unpack(family, model, best.theta)
        each = prices.outlier - 2 * c.data.row_weight * family.saturated(data.response, dispersion)
        allowance = s.allowance + jnp.sum(jnp.where(aside, each, 0.0))
        criterion = price + allowance - 2 * best.point.loglik - best.decrement
        better = fits & (criterion < to_beat - _TOLERANCE)

        def accept() -> _State:
            effects = matvec(factor, best.point.modes)
            fitted = Estimate(
                trial.fixed, beta, trial.random, factor, effects, dispersion, best.point.eta
            )
            seen = best.point.modes, best.point.row_score, s.outlook.inflation
            ahead = outlook(kept, family, prices, fitted, *seen, hierarchy)
            return s._replace(
                model=fitted,
                modes=best.point.modes,
                criterion=criterion,
                outlook=ahead,
                outliers=s.outliers | aside,
                allowance=allowance,
            )

        def reject() -> _State:
            left = moves._replace(change=moves.change.at[next_move].set(jnp.inf))
            return s._replace(
                outlook=s.outlook._replace(moves=left),
                criterion=jnp.where(unfitted, jnp.nan, s.criterion),
            )

        return lax.cond(better, accept, reject)._replace(wanted=tuple(wanted), fits=s.fits + 1)

    def has_room(s: _State) -> Array:
        return (s.wanted[0] <= capacity[0]) & (s.wanted[1] <= capacity[1])

    def unfinished(s: _State) -> Array:
        return jnp.isinf(s.criterion) | jnp.any(s.outlook.moves.change < jnp.inf)

    modes = modes_of(first.factor, first.effects)
    shapes = outlook.eval_shape(c, family, prices, first, modes, first.eta, jnp.ones(()), hierarchy)
    zero = jnp.int32(0)
    last = lax.while_loop(
        lambda s: (
            unfinished(s) & has_room(s) & ~skip & ~jnp.isnan(s.criterion) & (s.fits < max_fits)
        ),
        attempt,
        _State(
            model=first,
            modes=modes,
            criterion=jnp.full((), jnp.inf),
            outlook=jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes),
            outliers=proposed.outliers,
            allowance=jnp.zeros(()),
            wanted=(zero, zero),
            fits=zero,
        ),
    )
    wanted = jnp.maximum(last.wanted[0], jnp.int32(last.outlook.too_wide)), last.wanted[1]
    status = first_failure(
        (~has_room(last._replace(wanted=wanted)), Status.CAPACITY),
        (jnp.isnan(last.criterion), Status.NON_FINITE),
        (unfinished(last), Status.STEP_LIMIT),
    )
    polished = Polished(last.model, last.criterion, last.outliers, wanted, last.fits, status)
    return choose(skip, proposed, polished)
