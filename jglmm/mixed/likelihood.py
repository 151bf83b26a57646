"""The marginal likelihood and its score, by Laplace's method or adaptive Gauss-Hermite quadrature.

Write b_i = L v_i with v_i standard normal, and h_i(v) = log f(y_i | v) - |v|^2 / 2. At the mode of
h_i its curvature is M_i, from the observed information. With R_i R_i' = M_i^-1 and nodes xi_k,

    l_i = -1/2 log |M_i| + log sum_k w_k exp(h_i(mode + R_i xi_k) + |xi_k|^2 / 2).

Laplace's method is the single node xi = 0. The score allows for how the mode and M_i move with the
parameters; docs/mathematics.md derives it.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jglmm.families import Family, with_slope
from jglmm.mixed.data import Data
from jglmm.numerics.implicit import implicit
from jglmm.numerics.small import invert, matmul, matvec, short_sum

_LEAST_PIVOT = 0.05  # of M, which can lose definiteness away from the mode if h is not concave


class Parameters(NamedTuple):
    beta: Array
    factor: Array  # L
    dispersion: Array


class Point(NamedTuple):
    """The likelihood at given parameters. Only `loglik` includes the subjects' weights."""

    loglik: Array  # less the family's constant
    modes: Array  # (n, a) v
    inverse: Array  # (n, a, a) M^-1
    eta: Array  # (N,) at the modes
    row_score: Array  # (N,) the score in beta is X' times this
    factor_score: Array  # (n, a, a)
    dispersion_score: Array  # (N,)


class _Conditional(NamedTuple):
    """What h_i needs, given the parameters."""

    data: Data  # its z is ZL, and its offset includes X beta
    dispersion: Array

    def eta(self, modes: Array) -> Array:
        return self.data.offset + self.data.random_part(modes)


def _conditional(data: Data, parameters: Parameters) -> _Conditional:
    loaded = matvec(parameters.factor.T, data.z)
    offset = data.offset + data.x @ parameters.beta
    return _Conditional(data._replace(z=loaded, offset=offset), parameters.dispersion)


def _row_derivatives(family: Family, data: Data, eta: Array, phi: Array) -> tuple[Array, Array]:
    """Each row's score and observed information in eta."""
    score, slope = with_slope(lambda at: family.score(data.response, at, phi), eta)
    return data.weight * score, -data.weight * slope


def _mode_residual(family: Family, modes: Array, given: _Conditional) -> Array:
    """The gradient of h."""
    data = given.data
    score = data.weight * family.score(data.response, given.eta(modes), given.dispersion)
    return data.by_subject(score[:, None] * data.z) - modes


def _inverse_curvature(data: Data, information: Array) -> tuple[Array, Array]:
    return _inverse_of(data.outer_by_subject(information[:, None] * data.z, data.z))


def _inverse_of(information: Array) -> tuple[Array, Array]:
    return invert(information + jnp.eye(information.shape[-1]), _LEAST_PIVOT)


def _mode_solve(family: Family, modes: Array, given: _Conditional, vector: Array) -> Array:
    _, information = _row_derivatives(family, given.data, given.eta(modes), given.dispersion)
    return -matvec(_inverse_curvature(given.data, information)[0], vector)


def reach(data: Data, unit: Array) -> Array:
    """For each subject, the most that a unit change in b can move a row's eta, in units."""
    squared = jnp.where(data.weight > 0, short_sum(data.z**2), 0.0)
    largest = jnp.zeros_like(data.subject_weight).at[data.subject].max(squared)
    return jnp.sqrt(largest) / unit


@jax.jit(static_argnames="family")
def find_modes(
    data: Data,
    family: Family,
    parameters: Parameters,
    modes: Array,
    reaches: Array,
    tolerance: ArrayLike,
) -> Array:
    """Maximise each h_i by Newton's method from `modes`; NaN if that fails.

    A step that could move eta by d > 1 is cut to 1 + log d, since a row's information changes by
    at most e^d. Late long steps are cut further: where h is not concave, full ones can cycle. The
    last step moves eta by under `tolerance`, so the error is about its square.
    """
    given = _conditional(data, parameters)

    def newton(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        modes, _, iteration = state
        score, information = _row_derivatives(family, data, given.eta(modes), given.dispersion)
        z = given.data.z  # a sum by subject costs much the same at any width, so two share one
        sums = data.outer_by_subject(z, jnp.column_stack([information[:, None] * z, score]))
        step = matvec(_inverse_of(sums[..., :-1])[0], sums[..., -1] - modes)
        length = reaches * jnp.sqrt(short_sum(matvec(parameters.factor, step) ** 2))
        long = jnp.maximum(length, 1.0)
        share = (1 + jnp.log(long)) / long * jnp.where((iteration > 15) & (length > 0.1), 0.3, 1.0)
        return modes + step * share[:, None], jnp.max(length), iteration + 1

    modes, length, _ = lax.while_loop(
        lambda state: (state[1] > tolerance) & (state[2] < 100),
        newton,
        (modes, jnp.full((), jnp.inf), jnp.int32(0)),
    )
    return jnp.where(length < 0.2, modes, jnp.nan)


def eta_at_modes(data: Data, family: Family, parameters: Parameters, modes: Array) -> Array:
    """The linear predictor at converged `modes`, differentiable through them."""
    given = _conditional(data, parameters)
    return given.eta(_attach(family, modes, given))


def _attach(family: Family, modes: Array, given: _Conditional) -> Array:
    return implicit(partial(_mode_residual, family), modes, given, partial(_mode_solve, family))


class _Average(NamedTuple):
    """Averages over the nodes, under each subject's posterior weights."""

    log_integral: Array  # summed over subjects, with their weights
    score: Array  # (N,) of the rows' scores in eta
    dispersion_score: Array  # (N,)
    spread: Any  # (N, a) of score * (v - mode)
    gradient: Any  # (n, a) of the gradient of h
    sensitivity: Array  # (n, a, a) Omega: l_i changes by -1/2 tr(Omega dM)


def _in_dispersion(family: Family, function: Callable[[Array], Any], phi: Array) -> tuple[Any, Any]:
    if family.dispersion is None:
        value = function(phi)
        return value, jax.tree.map(jnp.zeros_like, value)
    return with_slope(function, phi)


def _row_kernel(family: Family, given: _Conditional, eta: Array) -> tuple[Array, Array]:
    """Each row's log-likelihood, and its derivative in the dispersion."""
    data = given.data
    return _in_dispersion(
        family, lambda phi: data.weight * family.kernel(data.response, eta, phi), given.dispersion
    )


def _quadrature(
    family: Family, given: _Conditional, modes: Array, inverse: Array, nodes: int
) -> _Average:
    data, size = given.data, modes.shape[1]
    points, weights = np.polynomial.hermite_e.hermegauss(nodes)
    grid = np.array(list(itertools.product(range(nodes), repeat=size)))
    xi, log_weight = points[grid], np.log(weights[grid] / weights.sum()).sum(1)
    root = jnp.linalg.cholesky(inverse)
    direction = matvec(data.to_rows(root).mT, data.z)
    eta = given.eta(modes)[:, None] + matvec(xi, direction)  # (N, nodes)

    def at_node(eta: Array) -> tuple[Array, Array, Array]:
        score = data.weight * family.score(data.response, eta, given.dispersion)
        return *_row_kernel(family, given, eta), score

    kernel, dispersion_score, score = jax.vmap(at_node, 1, 1)(eta)
    v = modes[:, None] + matvec(root[:, None], xi)
    log_mass = data.by_subject(kernel) - short_sum(v**2) / 2 + (xi**2).sum(1) / 2 + log_weight
    posterior = jax.nn.softmax(log_mass)
    by_row = data.to_rows(posterior)
    mean_score, score_xi = jnp.sum(by_row * score, 1), (by_row * score) @ xi
    gradient = data.by_subject(mean_score[:, None] * data.z) - modes - matvec(root, posterior @ xi)
    gradient_xi = data.outer_by_subject(data.z, score_xi) - (posterior[..., None] * v).mT @ xi
    turned = matmul(root.mT, gradient_xi)
    symmetric = jnp.tril(turned) + jnp.tril(turned, -1).mT
    return _Average(
        data.subject_weight @ jax.nn.logsumexp(log_mass, 1),
        mean_score,
        jnp.sum(by_row * dispersion_score, 1),
        matvec(data.to_rows(root), score_xi),
        gradient,
        inverse + matmul(root, matmul(symmetric, root.mT)),
    )


def _flat_mode_excess(inverse: Array) -> tuple[Array, Array]:
    """By how much a flat mode makes l_i too large, and that amount's part in Omega.

    Missing rows can have negative information, and -1/2 log |M| grows without bound as M nears
    singularity. With t = log(largest eigenvalue of M^-1 / 1.6) this turns t / 2 into tanh(t) / 2.
    It is zero for t <= 0, as whenever no row is missing.
    """
    power = inverse
    for _ in range(3):
        power = matmul(power, power)
    trace = jnp.trace(power, axis1=1, axis2=2)  # the largest eigenvalue to the 8th, or near it
    t = jnp.maximum(jnp.log(trace) / 8 - np.log(1.6), 0.0)
    return (t - jnp.tanh(t)) / 2, (jnp.tanh(t) ** 2 / trace)[:, None, None] * matmul(power, inverse)


@jax.jit(static_argnames=("family", "nodes"))
def evaluate(
    data: Data, family: Family, parameters: Parameters, modes: Array, nodes: int = 1
) -> Point:
    """The log-likelihood and its score at converged `modes`, with `nodes` in each dimension."""
    given = _conditional(data, parameters)
    modes = _attach(family, modes, given)
    eta, loaded, phi, omega = given.eta(modes), given.data.z, given.dispersion, data.subject_weight
    (score, information), (_, third) = with_slope(
        lambda at: _row_derivatives(family, data, at, phi), eta
    )
    inverse, log_determinant = _inverse_curvature(given.data, information)
    if nodes == 1:
        kernel, kernel_slope = _row_kernel(family, given, eta)
        at_mode = data.to_rows(omega) @ kernel - omega @ short_sum(modes**2) / 2
        mean = _Average(at_mode, score, kernel_slope, 0.0, 0.0, inverse)
    else:
        mean = _quadrature(family, given, modes, inverse, nodes)

    if family.complete is not None:
        excess, slope = _flat_mode_excess(inverse)
        mean = mean._replace(
            log_integral=mean.log_integral - omega @ excess, sensitivity=mean.sensitivity - slope
        )

    leaning = matvec(data.to_rows(mean.sensitivity), loaded)
    leverage = short_sum(leaning * loaded)
    through_m = -third * leverage / 2
    adjoint = matvec(inverse, data.by_subject(through_m[:, None] * loaded) + mean.gradient)
    through_mode = given.data.random_part(adjoint)
    row_score = mean.score + through_m - information * through_mode
    pull = (
        row_score[:, None] * data.to_rows(modes)
        + score[:, None] * data.to_rows(adjoint)
        - information[:, None] * leaning
        + mean.spread
    )
    _, (score_slope, information_slope) = _in_dispersion(
        family, lambda at: _row_derivatives(family, data, eta, at), phi
    )
    # If the modes are a little off, l_i is off by the adjoint times the gradient of h.
    missed = data.to_rows(omega) @ (score * through_mode) - omega @ short_sum(adjoint * modes)
    return Point(
        loglik=mean.log_integral - omega @ log_determinant / 2 + missed,
        modes=modes,
        inverse=inverse,
        eta=eta,
        row_score=row_score,
        factor_score=data.outer_by_subject(data.z, pull),
        dispersion_score=(
            mean.dispersion_score + score_slope * through_mode - information_slope * leverage / 2
        ),
    )
