"""Respondents' models with no density: the residual law, and the kernel smoother.

Both put their mass on the respondents' own values, so they depend on the rows' weights directly as
well as through parameters.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jglmm.missing.data import Respondents
from jglmm.missing.laws import Law, least_squares
from jglmm.missing.tilted import Points

KNOTS = 128
MAX_KERNEL_ROWS = 10_240


def _tilted_mass(values: Array, tilt: Array, weight: Array) -> tuple[Array, Array]:
    """weight exp(-tilt'values - shift), with the shift that keeps it from overflowing."""
    exponent = -values @ tilt
    shift = jax.lax.stop_gradient(jnp.max(exponent, where=weight > 0, initial=-jnp.inf))
    return weight * jnp.exp(jnp.where(weight > 0, exponent - shift, 0.0)), shift


class _Shifted(NamedTuple):
    """location_i + e, with e drawn from the residuals by `probability`."""

    location: Array  # (n, d)
    residuals: Array  # (n, d)
    probability: Array  # (n,)
    log_normaliser: Array

    @property
    def mean(self) -> Array:
        return self.location + (self.probability @ self.residuals)[None]

    def _binned(self, component: Array | int) -> tuple[Array, Array]:
        """Share each residual between two knots, keeping the mean: n rows then cost O(n)."""
        e = self.residuals[:, component]
        scale = jnp.sqrt(self.probability @ e**2)
        low, high = jnp.arcsinh(e.min() / scale), jnp.arcsinh(e.max() / scale)
        spacing = (high - low) / (KNOTS - 3)  # with an empty knot at each end
        knots = scale * jnp.sinh(low + spacing * jnp.arange(-1, KNOTS - 1))
        left = jnp.clip(((jnp.arcsinh(e / scale) - low) / spacing).astype(int), 0, KNOTS - 4) + 1
        right_share = self.probability * (e - knots[left]) / (knots[left + 1] - knots[left])
        mass = jnp.zeros(KNOTS).at[left].add(self.probability - right_share)
        return knots, mass.at[left + 1].add(right_share)

    def cdf(self, at: Array, component: Array) -> Array:
        knots, mass = self._binned(component)
        return jnp.interp(at - self.location[:, component], knots, jnp.cumsum(mass) - mass / 2)

    def points(self, nodes: int) -> Points:
        if self.location.shape[1] > 1:
            raise ValueError("with a vector response, the residual law needs a linear target")
        knots, mass = self._binned(0)
        values = self.location[None] + knots[:, None, None]
        return Points(
            values, jnp.broadcast_to(mass[:, None], values.shape[:2]), self.log_normaliser
        )


@dataclass(frozen=True)
class Residual(Law):
    """y = x'B + an error drawn from the respondents' least-squares residuals."""

    closed_form: ClassVar[bool] = True

    def start(self, respondents: Respondents) -> Array:
        return least_squares(*respondents).ravel()

    def loss(self, params: Array, y: Array, x: Array) -> Array:
        return jnp.sum((y - x @ params.reshape(x.shape[1], -1)) ** 2, axis=1) / 2

    def tilt(self, params: Array, tilt: Array, respondents: Respondents, held: Any) -> _Shifted:
        y, x, weight = respondents
        location = x @ params.reshape(x.shape[1], -1)
        residuals = jnp.where(weight[:, None] > 0, y - location, 0.0)
        mass, shift = _tilted_mass(residuals, tilt, weight)
        log_normaliser = jnp.log(mass.sum() / weight.sum()) + shift - location @ tilt
        return _Shifted(location, residuals, mass / mass.sum(), log_normaliser)


class _Smoothed(NamedTuple):
    """Row i takes y_j with probability kernel_ij mass_j / total_i."""

    kernel: Array
    y: Array
    mass: Array
    total: Array
    log_normaliser: Array

    @property
    def mean(self) -> Array:
        return self.kernel @ (self.mass[:, None] * self.y) / self.total[:, None]

    def cdf(self, at: Array, component: Array) -> Array:
        return self.kernel @ (self.mass * (self.y[:, component] <= at)) / self.total

    def points(self, nodes: int) -> Points:
        probability = self.kernel.T * self.mass[:, None] / self.total[None]
        values = jnp.broadcast_to(self.y[:, None], (len(self.y), *self.y.shape))
        return Points(values, probability, self.log_normaliser)


@dataclass(frozen=True)
class Kernel(Law):
    """The respondents near x, by a normal kernel (Kim and Yu 2011). It costs n^2.

    The bandwidth is `scale` n^(-1 / (4 + k)) standard deviations, for k columns that vary.
    """

    scale: float = 1.0
    closed_form: ClassVar[bool] = True

    def start(self, respondents: Respondents) -> Array:
        return jnp.zeros(0)

    def loss(self, params: Array, y: Array, x: Array) -> Array:
        return jnp.zeros(len(y))

    def hold(self, respondents: Respondents) -> Array:
        _, x, weight = respondents
        if len(x) > MAX_KERNEL_ROWS:
            raise ValueError(f"the kernel law takes at most {MAX_KERNEL_ROWS} rows, not {len(x)}")
        n = weight.sum()
        centre = weight @ x / n
        variance = weight @ (x - centre[None]) ** 2 / n
        varies = variance > 1e-20 * centre**2
        bandwidth = self.scale * n ** (-1 / (4 + varies.sum()))
        u = (x - centre[None]) * (varies / jnp.sqrt(jnp.where(varies, variance, 1.0)))[None]
        closeness = (u @ u.T - jnp.sum(u**2, axis=1)[None] / 2) / bandwidth**2
        closeness = jnp.where(weight[None] > 0, closeness, -jnp.inf)
        return jnp.exp(closeness - jax.lax.stop_gradient(closeness.max(axis=1, keepdims=True)))

    def tilt(self, params: Array, tilt: Array, respondents: Respondents, held: Array) -> _Smoothed:
        mass, shift = _tilted_mass(respondents.y, tilt, respondents.weight)
        total = held @ mass
        log_normaliser = jnp.log(total / (held @ respondents.weight)) + shift
        return _Smoothed(held, respondents.y, mass, total, log_normaliser)
