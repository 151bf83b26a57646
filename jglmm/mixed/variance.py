"""The update of D and the dispersion: scoring steps on the working model's likelihood.

D is held as a lower-triangular L with LL' = D and no constraint on signs, so a singular D is an
ordinary stationary point. With u_i = Z_i'P_i r_i and H_i = Z_i'P_i Z_i, the score in D is
Gamma = 1/2 sum_i (u_i u_i' - H_i), and the score in L is 2 Gamma L.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jglmm.families import Family
from jglmm.mixed.working import Precision
from jglmm.numerics.small import matmul, matvec, outer, restrict, solve_on


def lower(matrix: Array) -> Array:
    """The lower triangle of the last two axes, as a vector."""
    rows, columns = np.tril_indices(matrix.shape[-1])
    return matrix[..., rows, columns]


def from_lower(vector: Array, size: int) -> Array:
    position = np.zeros((size, size), np.int32)
    position[np.tril_indices(size)] = np.arange(len(vector))
    return jnp.tril(vector[position])


def factor_of(covariance: Array, free: Array, margin: ArrayLike) -> Array:
    """A starting L for a D with the pattern `free`.

    `margin` is added to the variances, since no scoring step leaves a variance of exactly zero.
    """
    padded = jnp.where(free, covariance, 0.0) + margin * jnp.eye(len(free))
    factor = jnp.linalg.cholesky(restrict(padded, jnp.diag(free)))
    return jnp.where(free, factor, 0.0)


def small_variance(weight: Array, subject_weight: Array) -> Array:
    """A variance that the data can hardly tell from zero, from W and the subjects' weights."""
    return 0.01 * jnp.count_nonzero(subject_weight) / jnp.sum(weight)


@jax.jit
def factor_scoring(p: Precision, scores: Array) -> tuple[Array, Array]:
    """The score and the information in the lower triangle of L, from the u_i in `scores`.

    The information is Fisher's, plus the size of the curvature that comes from D = LL' itself.
    That term is all there is at a variance of zero, and it damps steps far from the optimum.
    """
    omega, size = p.data.subject_weight, len(p.factor)
    loaded = matmul(p.information, p.factor)
    h_l = matmul(loaded, p.inverse)
    h = p.information - matmul(h_l, loaded.mT)
    twice_gamma = jnp.tensordot(omega, outer(scores, scores) - h, 1)
    values, vectors = jnp.linalg.eigh(twice_gamma, symmetrize_input=False)
    curvature = matmul(vectors * jnp.abs(values), vectors.T)

    def summed(left: Array, right: Array) -> Array:
        return jnp.tensordot(omega[:, None, None] * left, right, (0, 0))

    (a, b), (c, d) = (index[:, None] for index in np.tril_indices(size)), np.tril_indices(size)
    information = (
        summed(h, jnp.eye(size) - p.inverse)[a, c, b, d]
        + summed(h_l, h_l)[a, d, c, b]
        + curvature[a, c] * (b == d)
    )
    return lower(matmul(twice_gamma, p.factor)), information


def subject_scores(p: Precision, totals: Array) -> Array:
    """u_i = Z_i'P_i r_i, from Z_i'W_i r_i."""
    return totals - matvec(p.information, matvec(p.covariance, totals))


@jax.jit
def update_covariance(p: Precision, totals: Array, free: Array) -> Precision:
    """One scoring step for D towards the working model's maximum likelihood estimate.

    `totals` is `p.totals(Y - X beta)`, and `free` marks the entries of D that may be non-zero.
    """
    score, information = factor_scoring(p, subject_scores(p, totals))
    step = solve_on(information, lower(free), score)
    return p.at(p.factor + from_lower(step, len(free)))


def dispersion_scoring(
    p: Precision, family: Family, eta: Array, dispersion: ArrayLike, residual: Array
) -> tuple[Array, Array]:
    """The working model's score and information in the dispersion.

    `residual` is Y - X beta - Z b. The score sets each squared Pearson residual against its
    expectation, one less the row's leverage.
    """
    data = p.data
    sensitivity, squared = (
        family.sensitivity(data.response, eta, dispersion),
        p.weight * residual**2,
    )
    if family.pearson is not None:
        each = squared / jnp.where(data.weight > 0, data.weight, 1.0)
        squared = data.weight * family.pearson(data.response, eta, dispersion, each)
    expected = data.weight - p.leverage()
    omega = data.to_rows(data.subject_weight) * sensitivity / 2
    return omega @ (squared - expected), omega @ (sensitivity * expected)


@jax.jit(static_argnames="family")
def update_dispersion(
    p: Precision, family: Family, eta: Array, dispersion: ArrayLike, residual: Array
) -> Array:
    """One scoring step for the dispersion; for a scale it is Pearson's estimate."""
    if family.dispersion is None:
        return jnp.asarray(dispersion, float)
    score, information = dispersion_scoring(p, family, eta, dispersion, residual)
    least = 0.0 if family.dispersion == "extra" else 1e-6 * dispersion
    return jnp.maximum(dispersion + score / jnp.maximum(information, 1e-300), least)
