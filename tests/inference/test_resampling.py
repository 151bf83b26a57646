from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from jglmm import families, inference, mixed
from jglmm.inference.prediction import population_mean
from jglmm.inference.splitting import Splits, aggregate


@pytest.fixture(scope="module")
def data():
    """21 subjects, and three more that are padding."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(21), 5)
    x = np.column_stack([np.ones(105), rng.normal(size=105)])
    y = x[:, 1] + rng.normal(size=21)[subject] + rng.normal(size=105)
    return mixed.make_data(y, x, x[:, :1], subject, 24)


def test_subsets_partition_the_real_subjects(data):
    key = jax.random.key(0)
    halves = np.asarray(jax.jit(inference.halves, static_argnums=2)(key, data, 5))
    assert halves.sum(1).tolist() == [10, 11, 10, 11, 10]
    assert (halves[0] ^ halves[1]).tolist() == [True] * 21 + [False] * 3
    assert (halves[0] != halves[2]).any()
    folds = np.asarray(jax.jit(inference.folds, static_argnums=2)(key, data, 4))
    assert folds.sum(0).tolist() == [3] * 21 + [0] * 3
    assert np.ptp(folds.sum(1)) == 1


def test_batched_subsets_are_each_at_their_own_optimum(data):
    subsets = np.arange(24) % 2 == np.arange(2)[:, None]
    estimator = partial(mixed.fit, family=families.gaussian())
    fits = jax.device_get(jax.jit(partial(inference.on_subsets, estimator, batch=2))(data, subsets))
    for k, members in enumerate(subsets):
        rows = members[np.asarray(data.subject)]
        x, y = np.asarray(data.x)[rows], np.asarray(data.y)[rows]
        v = np.kron(np.eye(len(y) // 5), fits.random_cov[k, 0, 0] + fits.dispersion[k] * np.eye(5))
        beta = np.linalg.solve(x.T @ np.linalg.solve(v, x), x.T @ np.linalg.solve(v, y))
        np.testing.assert_allclose(fits.beta[k], beta, atol=1e-6)
        assert fits.loglik[k] == pytest.approx(stats.multivariate_normal(x @ beta, v).logpdf(y))


def test_aggregation_is_twice_the_median_and_its_intervals_are_its_tests():
    rng, combine = np.random.default_rng(0), jax.jit(aggregate)
    tested = rng.random((10, 4)) < [1, 0.9, 0.8, 0.1]
    beta, se = rng.normal([3, -1, 0, 5], 0.3, (10, 4)), 0.3 * tested
    splits = Splits(beta, se, np.full(10, 19.0))
    p_value, lower, upper = map(np.asarray, combine(splits, 0.9))
    single = np.where(tested, 2 * stats.t(19).sf(abs(beta) / 0.3) * tested.sum(1)[:, None], 1)
    np.testing.assert_allclose(p_value, np.minimum(2 * np.sort(single, 0)[4], 1), rtol=1e-8)
    assert (lower[3], upper[3]) == (-np.inf, np.inf)
    for end in (lower, upper):
        at_end = combine(splits._replace(beta=beta - np.where(np.isinf(end), 0, end)), 0.9)[0]
        np.testing.assert_allclose(np.asarray(at_end)[:3], 0.1, rtol=1e-6)


def test_population_mean_matches_adaptive_integration():
    eta, sd = np.array([-3.0, 0.5, 2.0, -6.0]), np.array([0.0, 1.0, 4.0, 8.0])

    def mean(family):
        return jax.jit(partial(population_mean, family))(jnp.asarray(eta), jnp.asarray(sd))

    expected = integrate.quad_vec(lambda u: special.expit(eta + sd * u) * stats.norm.pdf(u), -9, 9)
    np.testing.assert_allclose(mean(families.binomial()), expected[0], atol=1e-7)
    probit = stats.norm.cdf(eta / np.sqrt(1 + sd**2))
    np.testing.assert_allclose(mean(families.binomial("probit")), probit, atol=1e-7)
    lognormal = stats.lognorm(sd[1:], scale=np.exp(eta[1:])).mean()
    np.testing.assert_allclose(np.asarray(mean(families.poisson()))[1:], lognormal)
