"""A family whose missing rows report what their absence says about eta.

A known row reports log f(y | eta) as before. A missing row reports log E[1 - pi(x, Y) | eta], whose
derivative is the score imputed under the nonrespondents' law. Nothing else in a fit changes.
"""

from functools import cache
from typing import Any

import jax.numpy as jnp
from jax import Array

from jglmm.families import Family, Response, with_slope
from jglmm.mixed import unseen
from jglmm.mixed.data import Data
from jglmm.mixed.nonresponse import Missing, attach
from jglmm.numerics.small import short_sum
from jglmm.numerics.status import Status, first_failure

_LEAST_WEIGHT = 0.01  # of a missing row, as a share of a known row's


@cache
def imputing(family: Family, nodes: int) -> Family:
    """`family`, for data whose `extra` is a `Nonresponse`."""
    if family.name not in unseen.FAMILIES or family.constant is None:
        raise ValueError(f"missing responses need one of {unseen.FAMILIES}, not {family.name}")
    constant = family.constant

    def kernel(r: Response, eta: Array, phi: Any) -> Array:
        absent = unseen.log_chance(family, r, eta, phi, nodes)
        return jnp.where(r.extra.known, family.kernel(r, eta, phi), absent)

    def score(r: Response, eta: Array, phi: Any) -> Array:
        imputed = with_slope(lambda at: unseen.log_chance(family, r, at, phi, nodes), eta)[1]
        return jnp.where(r.extra.known, family.score(r, eta, phi), imputed)

    def weight(r: Response, eta: Array, phi: Any) -> Array:
        """Observed information for a missing row: with the expected, counts oscillate."""
        whole = family.weight(r, eta, phi)
        observed = -with_slope(lambda at: score(r, at, phi), eta)[1]
        return jnp.where(r.extra.known, whole, jnp.maximum(observed, _LEAST_WEIGHT * whole))

    def pearson(r: Response, eta: Array, phi: Any, squared: Array) -> Array:
        mu, (y, probability) = family.link.mean(eta), unseen.law(family, r, eta, phi, nodes)
        mass = probability * unseen.missing_chance(r, y)
        spread = short_sum(mass * (y / r.size - mu) ** 2, 0) / (short_sum(mass, 0) + 1e-30)
        return jnp.where(r.extra.known, squared, spread / family.variance(mu, phi, r.trials))

    return family._replace(
        kernel=kernel,
        constant=lambda r: jnp.where(r.extra.known, constant(r), 0.0),
        score=score,
        weight=weight,
        complete=family,
        pearson=pearson,
    )


def allow_for(data: Data, family: Family, missing: Missing | None) -> tuple[Data, Family, Array]:
    """The data and family that allow for `missing`, and a status: CAPACITY for too few nodes."""
    if missing is None:
        return data, family, first_failure()
    wrapped = imputing(family, missing.nodes)
    data, status = attach(data, missing)
    size, real = data.y if data.trials is None else data.trials, data.row_weight > 0
    beyond = jnp.any(real & (size > unseen.largest_response(family, missing.nodes)))
    beyond &= jnp.any(real & ~data.extra.known)
    return data, wrapped, first_failure((beyond, Status.CAPACITY), (True, status))
