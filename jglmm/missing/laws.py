"""The respondents' model f1(y | x), fitted by maximum likelihood (R1), and how each one tilts.

A law is hashable, so it is a static argument of every estimator. Its parameters are one vector.
Its functions take y as (..., n, d) and x as (n, k).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jglmm import families
from jglmm.el.newton import by_column, cholesky, gram, solve_definite
from jglmm.missing import tilted
from jglmm.missing.data import Respondents


class Law(ABC):
    """What the estimators ask of any model for the respondents."""

    closed_form: ClassVar[bool] = False  # whether `start` is already the estimate
    exact: ClassVar[bool] = True  # whether it tilts without random draws

    @abstractmethod
    def start(self, respondents: Respondents) -> Array:
        """Parameters to start from."""

    @abstractmethod
    def loss(self, params: Array, y: Array, x: Array) -> Array:
        """By row, what the fit minimises."""

    @abstractmethod
    def tilt(
        self, params: Array, tilt: Array, respondents: Respondents, held: Any
    ) -> tilted.Tilted:
        """f0 at every row's x. `held` is the result of `hold`, or the draws if not `exact`."""

    def hold(self, respondents: Respondents) -> Any:
        """Whatever `tilt` needs that is worth computing only once."""
        return None

    def admits(self, tilt: Array) -> Array:
        """False for a tilt whose normaliser is infinite by rule, whatever x is."""
        return jnp.bool_(True)


class Parametric(Law):
    """A law with a density: `loss` is minus its logarithm, and it can be drawn from."""

    @abstractmethod
    def sample(self, key: Array, params: Array, x: Array, count: int) -> Array:
        """(count, d) draws at one row's x."""


def least_squares(y: Array, x: Array, weight: Array) -> Array:
    """(k, d) coefficients."""
    return solve_definite(gram(x, weight), by_column(x) @ (weight[:, None] * y))


@dataclass(frozen=True)
class Normal(Parametric):
    """y = x'B + a normal error, which may be a vector.

    The parameters are B, then the lower Cholesky factor of the error's covariance, with the
    logarithm taken of its diagonal.
    """

    closed_form: ClassVar[bool] = True

    def start(self, respondents: Respondents) -> Array:
        y, x, weight = respondents
        coefficients = least_squares(y, x, weight)
        factor = cholesky(gram(y - x @ coefficients, weight) / weight.sum())
        below = factor[np.tril_indices(len(factor), -1)]
        return jnp.concatenate([coefficients.ravel(), jnp.log(jnp.diag(factor)), below])

    def _unpack(self, params: Array, k: int) -> tuple[Array, Array]:
        d = next(d for d in range(1, len(params)) if k * d + d * (d + 1) // 2 == len(params))
        coefficients, diagonal, below = jnp.split(params, [k * d, k * d + d])
        factor = jnp.diag(jnp.exp(diagonal)).at[np.tril_indices(d, -1)].set(below)
        return coefficients.reshape(k, d), factor

    def loss(self, params: Array, y: Array, x: Array) -> Array:
        coefficients, factor = self._unpack(params, x.shape[-1])
        whiten = solve_definite(factor @ factor.T, factor)
        errors = (y - jnp.broadcast_to(x @ coefficients, y.shape)) @ whiten
        return jnp.sum(errors**2, axis=-1) / 2 + jnp.log(jnp.diag(factor)).sum()

    def tilt(
        self, params: Array, tilt: Array, respondents: Respondents, held: Any
    ) -> tilted.Normal:
        coefficients, factor = self._unpack(params, respondents.x.shape[1])
        mean, cov = respondents.x @ coefficients, factor @ factor.T
        return tilted.Normal(mean - (cov @ tilt)[None], cov, tilt @ cov @ tilt / 2 - mean @ tilt)

    def sample(self, key: Array, params: Array, x: Array, count: int) -> Array:
        coefficients, factor = self._unpack(params, len(x))
        return (x @ coefficients)[None] + jax.random.normal(key, (count, len(factor))) @ factor.T


class _Glm(Parametric):
    """A generalised linear model: the coefficients, then the log dispersion if it has one."""

    family: ClassVar[families.Family]

    def start(self, respondents: Respondents) -> Array:
        y, x, weight = respondents
        if y.shape[1] != 1:
            raise ValueError(f"a {self.family.name} response cannot be a vector")
        coefficients = least_squares(self.family.start(families.Response(y)), x, weight)[:, 0]
        return coefficients if self.family.dispersion is None else jnp.append(coefficients, 0.0)

    def _predict(self, params: Array, x: Array) -> tuple[Array, Any]:
        if self.family.dispersion is None:
            return x @ params, 1.0
        return x @ params[:-1], jnp.exp(params[-1])

    def loss(self, params: Array, y: Array, x: Array) -> Array:
        eta, dispersion = self._predict(params, x)
        response, eta = families.Response(y[..., 0]), jnp.broadcast_to(eta, y.shape[:-1])
        return -self.family.kernel(response, eta, dispersion)

    def sample(self, key: Array, params: Array, x: Array, count: int) -> Array:
        eta, dispersion = self._predict(params, x)
        return self.family.sample(key, jnp.full((count, 1), eta), dispersion).astype(float)


@dataclass(frozen=True)
class Binomial(_Glm):
    """A logistic model for y in {0, 1}."""

    family: ClassVar[families.Family] = families.binomial()

    def tilt(
        self, params: Array, tilt: Array, respondents: Respondents, held: Any
    ) -> tilted.Tilted:
        eta, _ = self._predict(params, respondents.x)
        logit = eta - tilt[0]
        return tilted.Bernoulli(logit, jax.nn.softplus(logit) - jax.nn.softplus(eta))


@dataclass(frozen=True)
class Poisson(_Glm):
    """A log-linear model for counts."""

    family: ClassVar[families.Family] = families.poisson()

    def tilt(
        self, params: Array, tilt: Array, respondents: Respondents, held: Any
    ) -> tilted.Tilted:
        mean = jnp.exp(self._predict(params, respondents.x)[0])
        return tilted.Poisson((mean * jnp.exp(-tilt[0]))[:, None], mean * jnp.expm1(-tilt[0]))


@dataclass(frozen=True)
class Gamma(_Glm):
    """A log-linear model for positive responses, with one shape."""

    family: ClassVar[families.Family] = families.gamma()

    def tilt(
        self, params: Array, tilt: Array, respondents: Respondents, held: Any
    ) -> tilted.Tilted:
        eta, dispersion = self._predict(params, respondents.x)
        rate = jnp.exp(-eta) / dispersion
        exists = tilt[0] > -rate
        rise = jnp.where(exists, tilt[0], 0.0)
        log_normaliser = jnp.where(exists, -jnp.log1p(rise / rate) / dispersion, jnp.inf)
        return tilted.Gamma(1 / dispersion, rate + rise, log_normaliser)
