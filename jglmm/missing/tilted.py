"""The nonrespondents' law, row by row, where equation (2) can be worked out exactly.

f0(y | x) = f1(y | x) exp(-tilt'y) / M(x),    M(x) = E1[exp(-tilt'Y) | x]
"""

from itertools import product
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammainc, gammaincc, gammaln


class Tilted(Protocol):
    """f0 for each of n rows."""

    @property
    def mean(self) -> Array:
        """(n, d)."""

    @property
    def log_normaliser(self) -> Array:
        """(n,) log M; infinite where f0 does not exist."""

    def cdf(self, at: Array, component: Array) -> Array:
        """(n,) P(Y[component] <= at)."""

    def points(self, nodes: int) -> "Points":
        """A quadrature rule with about `nodes` nodes."""


class Points(NamedTuple):
    """A law on K points for each row: quadrature nodes, or weighted draws."""

    values: Array  # (K, n, d)
    probability: Array  # (K, n)
    log_normaliser: Array

    @property
    def mean(self) -> Array:
        return jnp.sum(self.probability[..., None] * self.values, axis=0)

    def cdf(self, at: Array, component: Array) -> Array:
        return jnp.sum(self.probability * (self.values[..., component] <= at), axis=0)

    def points(self, nodes: int) -> "Points":
        return self


class Normal(NamedTuple):
    """N(mu, S) tilts to N(mu - S tilt, S)."""

    mean: Array
    cov: Array
    log_normaliser: Array

    def cdf(self, at: Array, component: Array) -> Array:
        spread = jnp.sqrt(2 * self.cov[component, component])
        return jax.lax.erfc((self.mean[:, component] - at) / spread) / 2

    def points(self, nodes: int) -> Points:
        """Gauss-Hermite; for a vector, a product rule of about 8 `nodes` points."""
        n, d = self.mean.shape
        each = min(nodes, max(3, round((8 * nodes) ** (1 / d))))
        abscissae, weights = np.polynomial.hermite_e.hermegauss(each)
        grid = np.array(list(product(range(each), repeat=d)))
        probability = np.prod(weights[grid] / weights.sum(), axis=1)
        shift = abscissae[grid] @ jnp.linalg.cholesky(self.cov).T
        by_row = jnp.broadcast_to(probability[:, None], (len(grid), n))
        return Points(self.mean[None] + shift[:, None], by_row, self.log_normaliser)


class Bernoulli(NamedTuple):
    """The logit falls by the tilt."""

    logit: Array
    log_normaliser: Array

    @property
    def mean(self) -> Array:
        return jax.nn.sigmoid(self.logit)[:, None]

    def cdf(self, at: Array, component: Array) -> Array:
        return self.points(2).cdf(at, component)

    def points(self, nodes: int) -> Points:
        values = jnp.stack([jnp.zeros_like(self.mean), jnp.ones_like(self.mean)])
        probability = jax.nn.sigmoid(jnp.stack([-self.logit, self.logit]))
        return Points(values, probability, self.log_normaliser)


class Poisson(NamedTuple):
    """The mean is multiplied by exp(-tilt)."""

    mean: Array
    log_normaliser: Array

    def cdf(self, at: Array, component: Array) -> Array:
        count = jax.lax.stop_gradient(jnp.floor(jnp.maximum(at, 0.0)))
        return jnp.where(at < 0, 0.0, gammaincc(count + 1, self.mean[:, 0]))

    def points(self, nodes: int) -> Points:
        """Evenly spaced counts that cover 7 standard deviations each way; all of them if small."""
        size, mean = max(2 * nodes, 48), self.mean[:, 0]
        centre = jax.lax.stop_gradient(mean)
        lowest = jnp.floor(jnp.maximum(centre - 7 * jnp.sqrt(centre), 0.0))
        stride = jnp.ceil((centre + 7 * jnp.sqrt(centre) + 10 - lowest) / size)
        counts = lowest[None] + jnp.arange(size)[:, None] * stride[None]
        probability = jax.nn.softmax(counts * jnp.log(mean)[None] - gammaln(counts + 1), axis=0)
        return Points(counts[..., None], probability, self.log_normaliser)


class Gamma(NamedTuple):
    """The rate rises by the tilt, and must stay positive."""

    shape: Array
    rate: Array
    log_normaliser: Array

    @property
    def mean(self) -> Array:
        return (self.shape / self.rate)[:, None]

    def cdf(self, at: Array, component: Array) -> Array:
        return jnp.where(at > 0, gammainc(self.shape, self.rate * jnp.where(at > 0, at, 1.0)), 0.0)

    def points(self, nodes: int) -> Points:
        """Generalised Gauss-Laguerre, from the eigenvectors of its Jacobi matrix."""
        j = jnp.arange(nodes)
        beside = jnp.diag(jnp.sqrt(j[1:] * (j[:-1] + self.shape)), 1)
        abscissae, vectors = jnp.linalg.eigh(jnp.diag(2 * j + self.shape) + beside + beside.T)
        values = abscissae[:, None] / self.rate[None]
        probability = jnp.broadcast_to(vectors[0, :, None] ** 2, values.shape)
        return Points(values[..., None], probability, self.log_normaliser)
