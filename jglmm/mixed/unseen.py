"""The chance that a row is missing given eta, E[1 - pi(x, Y) | eta], as a sum over nodes y_k.

Binomial laws are summed exactly. Counts use a grid that starts with the integers and then widens
with a Poisson's standard deviation. Gaussian and gamma laws use nodes that move with the mean.
"""

from math import factorial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jglmm.families import Family, Response
from jglmm.numerics.buckets import bucket
from jglmm.numerics.small import short_sum

COUNTS = ("poisson", "negative_binomial")
BINOMIALS = ("binomial", "beta_binomial")
FAMILIES = (*COUNTS, *BINOMIALS, "gamma", "gaussian")
DEFAULT_NODES = 32
_ORDER = 5  # derivatives in eta are exact up to this order


def _count_grid(nodes: int) -> tuple[Any, Any]:
    """The nodes and their spacing, which tends to 1.3 sqrt(y): a trapezoid rule in k."""
    k = np.arange(nodes) - 5.0
    spacing = 1 + 0.85 * np.logaddexp(0, 2 * k) / 2
    fine = np.linspace(-5, k[-1], 64 * (nodes - 1) + 1)
    area = np.cumsum(np.logaddexp(0, 2 * fine) / 2) - np.logaddexp(0, 2 * fine) / 4
    return k + 5 + 0.85 * (area[::64] - area[0]) / 64, spacing


def largest_response(family: Family, nodes: int) -> float:
    """The largest known count, or number of trials, that this many nodes serve."""
    if family.name in COUNTS:
        return float(_count_grid(nodes)[0][-1]) / 1.25
    return nodes - 1 if family.name in BINOMIALS else np.inf


def nodes_needed(family: Family, largest: float) -> int:
    """Enough nodes for known counts, or numbers of trials, up to `largest`."""
    nodes = DEFAULT_NODES
    while largest_response(family, nodes) < largest:
        nodes = bucket(nodes + 1, per_doubling=2)
    return nodes


def law(family: Family, r: Response, eta: Array, phi: Any, nodes: int) -> tuple[Any, Any]:
    """Nodes and probabilities that stand for the law of Y; both broadcast to (K, N)."""
    mu = family.link.mean(eta)
    if family.name == "gaussian":
        xi, weights = np.polynomial.hermite_e.hermegauss(nodes // 2)
        return mu + jnp.sqrt(phi) * xi[:, None], weights[:, None] / weights.sum()
    if family.name == "gamma":  # a trapezoid rule for log(Y / mu), whose left tail is long
        k = np.linspace(-1, 1, nodes * 3 // 4)[:, None]
        root = jnp.sqrt(phi)
        high, low = jnp.log1p(4.5 * root + 6 * phi), -(4.5 * root + 3 * phi)
        u = (high + low) / 2 + k * (high - low) / 2
        return mu * jnp.exp(u), jax.nn.softmax((u - jnp.exp(u)) / phi, 0)
    if family.name in COUNTS:
        y, spacing = (column[:, None] for column in _count_grid(nodes))
        return y, jax.nn.softmax(family.log_likelihood(Response(y), eta, phi) + np.log(spacing), 0)
    y = np.arange(2.0 if r.trials is None else float(nodes))[:, None]
    possible = Response(jnp.minimum(y, r.size), r.trials)
    return y, (y <= r.size) * jnp.exp(family.log_likelihood(possible, eta, phi))


def missing_chance(r: Response, y: Array) -> Array:
    return jax.nn.sigmoid(-r.extra.logit(y))


def log_chance(family: Family, r: Response, eta: Array, phi: Any, nodes: int) -> Array:
    """log E[1 - pi(x, Y) | eta]."""
    if family.name in COUNTS:
        return _for_counts(family, r, eta, phi, nodes)
    y, probability = law(family, r, eta, phi, nodes)
    return jnp.log(short_sum(probability * missing_chance(r, y), 0) + 1e-30)


def _for_counts(family: Family, r: Response, eta: Array, phi: Any, nodes: int) -> Array:
    """The same sum, arranged so that one pass over the nodes serves every derivative in eta.

    The law is proportional to exp(y theta + c(y, dispersion)), so a change t in theta multiplies
    each sum by exp(y t). Its Taylor series at t = 0 has the moments of y for coefficients.
    """
    y, spacing = _count_grid(nodes)
    alpha = phi if family.dispersion else 0.0
    theta = eta - jnp.log1p(alpha * jnp.exp(eta))
    c = family.log_likelihood(Response(y), jnp.zeros(()), phi) + y * jnp.log1p(alpha)
    at, c_at = lax.stop_gradient((theta, c))
    exponent = y[:, None] * at + (c_at + np.log(spacing))[:, None]
    mass = jnp.exp(exponent - jnp.max(exponent, 0))
    powers = np.array([y**j / factorial(j) for j in range(_ORDER + 1)]) * jnp.exp(c - c_at)
    moments = jnp.stack([powers @ (mass * missing_chance(r, y[:, None])), powers @ mass], 1)
    series = moments[-1]
    for j in reversed(range(_ORDER)):
        series = moments[j] + (theta - at) * series
    return jnp.log(series[0] / series[1] + 1e-30)
