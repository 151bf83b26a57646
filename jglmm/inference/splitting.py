"""p-values and intervals that allow for the selection, by repeated sample splitting.

Each split selects on half of the subjects and tests on the others, and multiplies its p-values by
the number of columns that it tests. A column that it did not select has p-value 1. Twice the
median over the splits is again a p-value, however the splits depend on each other, so the result
bounds the chance of any false rejection. The interval holds the values that are not rejected.

This assumes that a half selects every true effect that is correlated with the column in question.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import betainc
from jax.typing import ArrayLike

from jglmm import mixed
from jglmm.families import Family
from jglmm.inference.subsets import only, present, selected_columns
from jglmm.mixed import Data, Selection, Terms
from jglmm.numerics.small import spread, take
from jglmm.numerics.status import Status, first_failure, succeeded


class Splits(NamedTuple):
    """What each of B splits estimates from the subjects that it did not select on."""

    beta: Array  # (B, p)
    se: Array  # (B, p) zero where the split does not test the column
    freedom: Array  # (B,) degrees of freedom


class Splitting(NamedTuple):
    p_value: Array  # (p,) adjusted for all columns together
    lower: Array  # (p,) simultaneous intervals; infinite if under half of the splits test it
    upper: Array
    tested: Array  # (p,) the share of the splits that test each column
    status: Array  # (B,) a split that failed tests nothing


def sample_splitting(
    data: Data,
    family: Family,
    subsets: Array,
    selections: Selection,
    terms: Terms = Terms(),
    *,
    level: ArrayLike = 0.95,
    nodes: int = 1,
    most_effects: int | None = None,
    batch: int | None = None,
    missing: mixed.Missing | None = None,
    moments: mixed.Moments | None = None,
) -> Splitting:
    """Test each of the stacked `selections` on the subjects outside its subset, `batch` at a time.

    If the selection allowed for overdispersion, pass `families.overdispersed(family)`. The other
    subjects may need a random effect that the selection missed, so a test takes the larger of the
    model's and the cluster-robust standard error, and refers to Student's t.

    Args:
        nodes: of the quadrature in each dimension; 1 is Laplace's method.
        most_effects: the dimension of the quadrature. A split with more has the status CAPACITY.
        missing, moments: as in the selections. The moments must not depend on beta or on x.
    """
    size, method = data.x.shape[1], "agq" if nodes > 1 else "laplace"

    def split(inputs: tuple[Array, Selection]) -> tuple[Splits, Array]:
        members, chosen = inputs
        chosen = chosen._replace(random_index=chosen.random_index[:most_effects])
        others = selected_columns(only(data, ~members), chosen)
        block = None if terms.block is None else take(terms.block, chosen.random_index)
        fit = mixed.fit(
            others,
            family,
            Terms(block=block),
            method=method,
            nodes=nodes,
            missing=missing,
            moments=moments,
        )
        status = first_failure(
            (~succeeded(chosen.status), chosen.status),
            (chosen.random.sum() > len(chosen.random_index), Status.CAPACITY),
            (True, fit.status),
        )
        n = present(others).sum()
        se = jnp.maximum(fit.se, jnp.sqrt(jnp.diag(fit.robust_cov) * n / (n - 1)))
        usable = succeeded(status) & jnp.isfinite(se)
        beta, se = (
            spread(jnp.where(usable, v, 0), chosen.fixed_index, size) for v in (fit.beta, se)
        )
        return Splits(beta, se, n - 1.0), status

    splits, status = lax.map(split, (subsets, selections), batch_size=batch)
    return Splitting(*aggregate(splits, level), jnp.mean(splits.se > 0, 0, float), status)


def aggregate(splits: Splits, level: ArrayLike = 0.95) -> tuple[Array, Array, Array]:
    """The p-values and the intervals' ends, from the kth best of B splits, k = B / 2 rounded up."""
    tested, freedom = splits.se > 0, splits.freedom[:, None]
    k = -(-len(tested) // 2)
    multiplier = len(tested) / k * jnp.maximum(tested.sum(1, keepdims=True), 1)
    t = splits.beta / jnp.where(tested, splits.se, 1.0)
    reach = _critical_t((1 - level) / multiplier, freedom) * splits.se

    def kth_least(values: Array) -> Array:
        return jnp.sort(jnp.where(tested, values, jnp.inf), 0)[k - 1]

    p_value = jnp.minimum(kth_least(multiplier * _two_tails(t, freedom)), 1.0)
    return p_value, -kth_least(reach - splits.beta), kth_least(splits.beta + reach)


def _two_tails(t: Array, freedom: Array) -> Array:
    return betainc(freedom / 2, 0.5, freedom / (freedom + t**2))


def _critical_t(tails: Array, freedom: Array) -> Array:
    """Invert `_two_tails`, by bisection on log t."""

    def halve(step: Array, log_t: Array) -> Array:
        return log_t + jnp.sign(_two_tails(jnp.exp(log_t), freedom) - tails) * 16 / 2.0**step

    return jnp.exp(lax.fori_loop(0, 48, halve, jnp.zeros_like(tails)))
