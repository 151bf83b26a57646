"""The working linear mixed model of one iteration: equations (3) to (6).

P and Q are never formed. With D = LL', S_i = Z_i'W_i Z_i and M_i = I + L'S_i L,

    P_i = W_i - W_i Z_i G_i Z_i'W_i,   G_i = L M_i^-1 L' = var(b_i | Y_i),

which also holds for a singular D. A subject's weight multiplies its block of P and of W.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.families import Family
from jglmm.mixed.data import Data
from jglmm.numerics.small import invert, matmul, matvec, short_sum, solve_on


class Working(NamedTuple):
    response: Array  # (N,) Y of (3), less the offset
    weight: Array  # (N,) the diagonal of W in (4), times the row's own weight


@jax.jit(static_argnames="family")
def pseudo_response(data: Data, family: Family, eta: Array, dispersion: ArrayLike) -> Working:
    """(3) and (4) at the linear predictor `eta`, which includes the offset."""
    weight = jnp.maximum(family.weight(data.response, eta, dispersion), 1e-100)
    response = eta - data.offset + family.score(data.response, eta, dispersion) / weight
    return Working(response, data.weight * weight)


class Precision(NamedTuple):
    """P of (5), for the a random effects that are the columns of `data.z`."""

    data: Data
    weight: Array  # (N,) W
    information: Array  # (n, a, a) S
    factor: Array  # (a, a) L
    inverse: Array  # (n, a, a) M^-1
    covariance: Array  # (n, a, a) G
    log_determinant: Array  # (n,) log |M|

    def at(self, factor: Array) -> "Precision":
        """The same under another D, which takes no pass over the rows."""
        return _factorise(self.data, self.weight, self.information, factor)

    def totals(self, residual: Array) -> Array:
        """Z_i'W_i r_i, (n, a). The BLUP of b_i is G_i times this."""
        return self.data.by_subject((self.weight * residual)[:, None] * self.data.z)

    def times(self, residual: Array) -> Array:
        """P_i r_i, (N,), before subject weights."""
        effects = matvec(self.covariance, self.totals(residual))
        return self.weight * (residual - self.data.random_part(effects))

    def leverage(self) -> Array:
        """How much of each row's response the random effects take up, (N,)."""
        z = self.data.z
        return self.weight * short_sum(z * matvec(self.data.to_rows(self.covariance), z))

    def deviance(self, totals: Array) -> Array:
        """The part of the working model's -2 log-likelihood that depends on D."""
        explained = short_sum(totals * matvec(self.covariance, totals))
        return self.data.subject_weight @ (self.log_determinant - explained)

    def cross(self, columns: Array) -> Array:
        """Z_i'W_i X_i, (a, n, C)."""
        return _cross(self.data._replace(weight=self.weight), columns)

    def regress(self, cross: Array) -> Array:
        """G_i Z_i'W_i X_i, (a, n, C): the BLUPs if each column were the response."""
        return short_sum(self.covariance.transpose(1, 2, 0)[..., None] * cross, 1)

    def gram(self, columns: Callable[[Data], Array] = lambda rows: rows.x) -> Array:
        """X'PX, (C, C), where X is `columns` of the data."""

        def sums(rows: Data) -> tuple[Array, Array]:
            x = columns(rows)
            return (rows.row_weight[:, None] * x).T @ x, _cross(rows, x)

        plain, cross = self.data.total(sums, self.weight)
        weighted = self.data.subject_weight[:, None] * cross
        return plain - jnp.tensordot(weighted, self.regress(cross), ((0, 1), (0, 1)))

    def diagonals(self, columns: Array, cross: Array) -> Array:
        """x_ij'P_i x_ij for each subject and column, (n, C), before subject weights."""
        raw = self.data.by_subject(self.weight[:, None] * columns**2)
        return jnp.maximum(raw - short_sum(cross * self.regress(cross), 0), 0.0)

    def score(self, columns: Array, residual: Array) -> Array:
        """X'Pr, (C,)."""
        return (self.data.to_rows(self.data.subject_weight) * self.times(residual)) @ columns


def _cross(data: Data, columns: Array) -> Array:
    """One effect at a time, so that memory stays at N by C."""
    return lax.map(lambda z: data.by_subject((data.weight * z)[:, None] * columns), data.z.T)


@jax.jit
def precision(data: Data, weight: Array, factor: Array) -> Precision:
    """(5), from the diagonal of W and any square L with LL' = D."""
    information = data.outer_by_subject(weight[:, None] * data.z, data.z)
    return _factorise(data, weight, information, factor)


@jax.jit
def _factorise(data: Data, weight: Array, information: Array, factor: Array) -> Precision:
    identity = jnp.eye(len(factor))
    inverse, log_determinant = invert(identity + matmul(factor.T, matmul(information, factor)))
    covariance = matmul(factor, matmul(inverse, factor.T))
    return Precision(data, weight, information, factor, inverse, covariance, log_determinant)


class Projection(NamedTuple):
    """Q of (6), for the selected columns of X."""

    weight: Array  # (N,) W, with subject weights
    columns: Array  # (N, K) X
    inverse: Array  # (K, K) (X'WX)^-1

    def times(self, residual: Array) -> Array:
        """Qr."""
        fitted = self.columns @ (self.inverse @ ((self.weight * residual) @ self.columns))
        return self.weight * (residual - fitted)


@jax.jit
def projection(data: Data, weight: Array, columns: Array) -> Projection:
    """(6), from the diagonal of W and the selected columns; columns of zeros are ignored."""
    weight = weight * data.to_rows(data.subject_weight)
    gram = (weight[:, None] * columns).T @ columns
    return Projection(weight, columns, solve_on(gram, jnp.diag(gram) > 0, jnp.eye(len(gram))))
