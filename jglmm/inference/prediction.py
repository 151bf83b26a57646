"""The mean response of a fitted model: of a known subject, a new one, or the population.

Intervals allow for the error in beta and in a subject's effects, but take D as known.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike

from jglmm.families import Family
from jglmm.mixed import Data, Fit, precision
from jglmm.mixed.working import Precision
from jglmm.numerics.precision import require_float64
from jglmm.numerics.small import matvec, short_sum

EFFECTS = ("known", "new", "zero", "average")
SCALES = ("response", "link")


class Prediction(NamedTuple):
    """One value for each row. For binomial trials the response scale is a probability."""

    estimate: Array
    lower: Array
    upper: Array


def root(covariance: Array) -> Array:
    """An L with LL' = D, for a D that may be singular and whose columns may differ in units."""
    sd = jnp.sqrt(jnp.diag(covariance))
    unit = jnp.where(sd > 0, sd, 1.0)
    values, vectors = jnp.linalg.eigh(covariance / jnp.outer(unit, unit))
    return sd[:, None] * (vectors * jnp.sqrt(jnp.maximum(values, 0.0))) @ vectors.T


def linear_predictor(data: Data, fit: Fit) -> Array:
    """eta, with each subject's effects at their conditional modes."""
    return data.offset + data.x @ fit.beta + data.random_part(fit.effects)


def working_precision(data: Data, family: Family, fit: Fit) -> Precision:
    """P of the working linear mixed model at the fit."""
    weight = family.weight(data.response, linear_predictor(data, fit), fit.dispersion)
    return precision(data, data.weight * weight, root(fit.random_cov))


@jax.jit(static_argnames="family")
def effect_slopes(data: Data, family: Family, fit: Fit) -> Array:
    """A_i = -d b_i / d beta on the fitted data, (n, q, p): how modes absorb a change in beta."""
    p = working_precision(data, family, fit)
    return p.regress(p.cross(data.x)).transpose(1, 0, 2)


def population_mean(family: Family, eta: Array, sd: Array) -> Array:
    """E g^-1(eta + sd u) for a standard normal u.

    The trapezoid rule stays exact to 1e-7 up to sd = 8, where Gauss-Hermite nodes are too sparse.
    """
    if family.link.name == "log":
        return jnp.exp(eta + sd**2 / 2)
    nodes = np.linspace(-8, 8, 257)
    weights = np.exp(-(nodes**2) / 2) / np.exp(-(nodes**2) / 2).sum()

    def add(total: Array, node: Array) -> tuple[Array, None]:
        return total + node[1] * family.link.mean(eta + sd * node[0]), None

    return lax.scan(add, jnp.zeros_like(eta), jnp.stack([nodes, weights], 1))[0]


@jax.jit(static_argnames=("family", "effects", "scale"))
def predict(
    data: Data,
    family: Family,
    fit: Fit,
    slopes: Array | None = None,
    *,
    effects: str = "known",
    scale: str = "response",
    level: ArrayLike = 0.95,
) -> Prediction:
    """Predict at `data.x`, `data.z` and `data.offset`.

    Args:
        slopes: `effect_slopes` of the fitted data, for "known".
        effects: "known" takes those of `data.subject`. With d = x - A_i'z, the prediction's error
            has variance z'var(b_i | y)z + d'var(beta)d. "zero" sets b = 0. So does "new", but its
            interval holds a new subject's own mean. "average" integrates the mean over b.
    """
    require_float64()
    if effects not in EFFECTS or scale not in SCALES:
        raise ValueError(f"effects must be among {EFFECTS}, and scale among {SCALES}")
    eta, x, z = data.offset + data.x @ fit.beta, data.x, data.z
    between = jnp.maximum(short_sum(z * matvec(fit.random_cov, z)), 0.0)
    variance = between if effects == "new" else jnp.zeros_like(eta)
    if effects == "known":
        if slopes is None:
            raise ValueError('effects="known" needs slopes=effect_slopes(...) of the fitted data')
        eta = linear_predictor(data, fit)
        variance = short_sum(z * matvec(data.to_rows(fit.effects_cov), z))
        x -= short_sum(z[:, :, None] * data.to_rows(slopes), 1)
    variance += jnp.sum((x @ fit.beta_cov) * x, 1)
    reach = ndtri((1 + level) / 2) * jnp.sqrt(jnp.maximum(variance, 0.0))
    values = jnp.stack([eta, eta - reach, eta + reach])

    if effects == "average":
        if family.link.name == "inverse":
            raise ValueError("the population mean does not exist under the inverse link")
        values = population_mean(family, values, jnp.broadcast_to(jnp.sqrt(between), values.shape))
        values = family.link.eta(values) if scale == "link" else values
    elif scale == "response":
        # The inverse link falls, and its mean has no bound once eta reaches zero.
        values = family.link.mean(
            jnp.maximum(values, 0) if family.link.name == "inverse" else values
        )
    return Prediction(values[0], values[1:].min(0), values[1:].max(0))
