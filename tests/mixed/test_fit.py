"""The marginal likelihood and its maximum, against brute force."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from jglmm import families, mixed
from jglmm.mixed.criterion import chi_square_point
from jglmm.numerics.status import Status


@pytest.fixture(scope="module")
def fit():
    return jax.jit(lambda data: mixed.fit(data, families.poisson()))


@pytest.fixture(scope="module")
def data(counts):
    """With room for padding: the last 40 rows, 2 subjects, 1 fixed and 1 random column."""
    data = jax.device_get(counts(3, p=4, q=3, subjects=28, rows=200))
    pad = jax.tree.map(lambda field: np.concatenate([field, field[:40]]), data)
    return pad._replace(
        x=pad.x * [1, 1, 1, 0],
        z=pad.z * [1, 1, 0],
        weight=1.0 * (np.arange(240) < 200),
        subject_weight=np.ones(30),
    )


def subjects(data, theta):
    for i in range(28):
        rows = (data.subject == i) & (data.weight > 0)
        loaded = data.z[rows, :2] @ np.array([[theta[3], 0], theta[4:]])
        yield data.y[rows], data.offset[rows] + data.x[rows, :3] @ theta[:3], loaded


def laplace(data, theta):
    total = 0
    for y, fixed, loaded in subjects(data, theta):
        v = np.zeros(2)
        for _ in range(15):
            mu = np.exp(fixed + loaded @ v)
            curvature = np.eye(2) + loaded.T * mu @ loaded
            v += np.clip(np.linalg.solve(curvature, loaded.T @ (y - mu) - v), -1, 1)
        total += y @ np.log(mu) - np.sum(mu + special.gammaln(y + 1))
        total -= (v @ v + np.linalg.slogdet(curvature)[1]) / 2
    return total


def on_a_grid(data, theta):
    v = np.mgrid[-6:6:121j, -6:6:121j].reshape(2, -1)
    prior = stats.norm.logpdf(v).sum(0) + np.log(0.01)
    return sum(
        special.logsumexp(
            prior + stats.poisson.logpmf(y[:, None], np.exp(fixed[:, None] + loaded @ v)).sum(0)
        )
        for y, fixed, loaded in subjects(data, theta)
    )


def theta_of(result):
    return np.r_[result.beta[:3], np.linalg.cholesky(result.random_cov[:2, :2])[np.tril_indices(2)]]


def slopes(function, theta, step=1e-4):
    return np.array([function(theta + e) - function(theta - e) for e in step * np.eye(6)]) / (
        2 * step
    )


def test_laplace_is_at_the_maximum_with_the_hessians_errors(data, fit):
    result = fit(data)
    theta = theta_of(result)
    assert result.status == Status.CONVERGED and not result.singular
    assert result.loglik == pytest.approx(laplace(data, theta), abs=1e-8)
    np.testing.assert_allclose(slopes(lambda at: laplace(data, at), theta), 0, atol=1e-4)
    hessian = slopes(lambda at: slopes(lambda near: laplace(data, near), at, 1e-3), theta, 1e-3)
    se = np.sqrt(np.diag(np.linalg.inv(-hessian))[:3])
    np.testing.assert_allclose(result.se, [*se, 0], rtol=1e-4)


def test_quadrature_is_at_the_maximum_of_the_integral(data):
    two = data._replace(z=data.z[:, :2])
    result = jax.jit(lambda d: mixed.fit(d, families.poisson(), method="agq", nodes=11))(two)
    theta = theta_of(result)
    assert result.loglik == pytest.approx(on_a_grid(data, theta), abs=1e-4)
    np.testing.assert_allclose(slopes(lambda at: on_a_grid(data, at), theta), 0, atol=2e-3)


def test_weights_count_rows_and_subjects_again(data, fit):
    repeated = fit(data._replace(weight=np.ones(240)))
    weighted = fit(data._replace(weight=data.weight + (np.arange(240) < 40)))
    np.testing.assert_allclose(weighted.beta, repeated.beta, atol=1e-6)
    np.testing.assert_allclose(weighted.se, repeated.se, atol=1e-6)
    once, twice = fit(data), fit(data._replace(subject_weight=2 * data.subject_weight))
    assert twice.loglik == pytest.approx(2 * once.loglik)
    np.testing.assert_allclose(2 * twice.robust_cov, once.robust_cov, atol=1e-7)


def test_failures_have_a_status_and_a_zero_variance_is_an_answer(data, fit):
    x = data.x.copy()
    x[:, 3] = 2 * x[:, 1] - 1
    assert fit(data._replace(x=x)).status == Status.COLLINEAR
    x[:, 3] = (data.y == 0) & (np.arange(240) % 3 == 0)
    assert fit(data._replace(x=x)).status == Status.SEPARATION
    assert fit(data._replace(y=np.where(x[:, 3], np.nan, data.y))).status == Status.NON_FINITE
    regular = fit(data._replace(y=np.round(np.exp(2 + data.offset + 0.3 * x[:, 1]))))
    assert regular.status == Status.CONVERGED and regular.singular
    assert not regular.random_cov.any()


def test_wrong_shapes_and_options_raise(data):
    with pytest.raises(ValueError, match="rows differ"):
        mixed.make_data(data.y[1:], data.x, data.z, data.subject)
    with pytest.raises(ValueError, match="unknown method"):
        mixed.fit(data, families.poisson(), method="reml")
    with pytest.raises(ValueError, match="fewer nodes"):
        mixed.fit(data, families.poisson(), method="agq", nodes=100)
    with jax.enable_x64(False), pytest.raises(RuntimeError, match="jax_enable_x64"):
        mixed.make_data(data.y, data.x, data.z, data.subject)


def test_chi_square_points():
    tail, df = np.meshgrid([0.03, 1e-3, 1e-6], [1.0, 2, 5, 50])
    np.testing.assert_allclose(
        jax.jit(chi_square_point)(tail, df), stats.chi2.isf(tail, df), rtol=0.015
    )
