import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from jglmm import el
from jglmm.numerics.status import Status

N = 40
START = np.array([5.0, 0.1])


def symmetric(theta, y):
    """The mean and variance, knowing that the third central moment is zero."""
    e = y - theta[0]
    return jnp.column_stack([e, e**2 - theta[1], e**3])


def sample(seed):
    return np.random.default_rng(seed).normal(size=N)


def statistic(theta, y):
    e = y - theta[0]
    return float(el.solve(np.column_stack([e, e**2 - theta[1], e**3])).statistic)


@pytest.mark.parametrize("seed", range(3))
def test_the_estimate_and_the_profile_are_minima(seed):
    y = sample(seed)
    fit = jax.device_get(el.fit(symmetric, START, y))
    options = {"xatol": 1e-7, "fatol": 1e-12}
    direct = optimize.minimize(statistic, [0, 1], (y,), "Nelder-Mead", options=options)
    np.testing.assert_allclose(fit.theta, direct.x, atol=1e-6)
    np.testing.assert_allclose(fit.p_value, stats.chi2.sf(direct.fun, 1), rtol=1e-8)

    for end in jax.device_get(el.interval(symmetric, fit, y, index=0, level=0.9))[:2]:
        profile = optimize.minimize_scalar(lambda v, end=end: statistic([end, v], y), (0.9, 1.0))
        np.testing.assert_allclose(profile.fun - direct.fun, stats.chi2.ppf(0.9, 1), rtol=1e-7)
        test = el.test(symmetric, fit, y, index=0, value=end)
        np.testing.assert_allclose(test.p_value, 0.1, rtol=1e-6)


def test_a_value_outside_the_hull_is_rejected_with_an_infinite_statistic():
    y = sample(0)
    test = el.test(symmetric, el.fit(symmetric, START, y), y, index=0, value=y.max() + 0.1)
    assert jax.device_get((test.statistic, test.p_value, test.status)) == (
        np.inf,
        0,
        Status.INFEASIBLE,
    )


def test_a_very_skewed_sample_is_fitted_though_its_first_estimate_is_poor():
    for seed in range(20):
        y = np.exp(sample(seed))
        fit = jax.device_get(el.fit(symmetric, START, y))
        assert fit.status == Status.CONVERGED
        nearby = [
            statistic(fit.theta * (1 + step), y) for step in 1e-3 * np.r_[np.eye(2), -np.eye(2)]
        ]
        assert fit.statistic < min(nearby)


def logistic(theta, data):
    instruments, x, y = data
    return instruments * (y - jax.nn.sigmoid(x @ theta))[:, None]


def test_failures_are_told_apart():
    x = np.column_stack([np.ones(N), sample(0)])
    y, rare = 1.0 * (sample(1) > 0), np.column_stack([np.ones(N), np.arange(N) < 5])
    for data, status in [
        ((x, x, y), Status.CONVERGED),
        ((x[:, [1, 1]], x, y), Status.COLLINEAR),
        ((x, x * [1, 0], y), Status.NOT_IDENTIFIED),
        ((x, x, 1.0 * (x[:, 1] > 0)), Status.SEPARATION),
        ((rare, rare, y * (1 - rare[:, 1])), Status.SEPARATION),
        ((x, x, y * np.nan), Status.NON_FINITE),
    ]:
        assert Status(int(el.fit(logistic, np.zeros(2), data).status)) == status
    with pytest.raises(ValueError, match="2 moments cannot identify 3"):
        el.fit(lambda theta, x: x - theta[0], np.zeros(3), x)


def test_a_median_and_its_interval_are_order_statistics():
    def rows(theta, y):
        return (y <= theta[0])[:, None] - 0.5

    y, below = np.sort(sample(0)), np.arange(1, N)
    fit = el.fit(rows, np.zeros(1), y, bracket=[-9.0, 9.0])
    binomial = 2 * (below * np.log(2 * below / N) + (N - below) * np.log(2 * (N - below) / N))
    accepted = below[binomial <= stats.chi2.ppf(0.95, 1)]
    np.testing.assert_allclose(fit.theta, y[N // 2 - 1], rtol=1e-12)
    ends = np.ravel(el.interval(rows, fit, y)[:2])
    np.testing.assert_allclose(ends, y[[accepted[0] - 1, accepted[-1]]], atol=1e-6)


def test_critical_values():
    level, df = np.meshgrid([0.5, 0.95, 0.999], [1, 2, 3.5, 30, 1e5])
    ours = jax.jit(jax.vmap(el.critical_value))(level.ravel(), df.ravel())
    np.testing.assert_allclose(ours, stats.f.ppf(level, 1, df).ravel(), rtol=1e-7)


def test_derivatives_match_central_differences_beside_a_failed_replicate():
    batch = np.stack([sample(0), sample(1), np.full(N, np.nan)])

    def results(at, y):
        y, weight = y + at[0] * np.sin(np.arange(N)), jnp.linspace(1, at[1], N)
        fit = el.fit(symmetric, START, y, weight)
        test = el.test(symmetric, fit, y, weight, index=0, value=0.2)
        upper = el.interval(symmetric, fit, y, weight, index=0).upper
        values = jnp.array([fit.theta[1], fit.statistic, test.statistic, upper])
        return jnp.where(fit.status == 0, values, 0.0)

    def total(at):
        return (jax.vmap(results, (None, 0))(at, batch).sum(axis=0),) * 2

    run = jax.jit(jax.jacrev(total, has_aux=True))
    at, steps = np.array([0.1, 2.0]), 1e-4 * np.eye(2)
    central = [(np.asarray(run(at + h)[1]) - np.asarray(run(at - h)[1])) / 2e-4 for h in steps]
    np.testing.assert_allclose(run(at)[0], np.transpose(central), rtol=1e-5)


def test_a_wide_models_intervals_end_where_its_tests_reject():
    """At this size the intervals are quasi-Newton, and the tests are not."""
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(1500), rng.exponential(size=(1500, 10)), np.arange(1500) < 12])
    data = x, x, 1.0 * (rng.random(1500) < 0.4)
    fit = el.fit(logistic, np.zeros(12), data)
    lower, upper, status = jax.device_get(el.interval(logistic, fit, data))
    assert not status.any()
    for j in (0, 5, 11):
        for end in (lower[j], upper[j]):
            p_value = el.test(logistic, fit, data, index=j, value=end).p_value
            np.testing.assert_allclose(p_value, 0.05, rtol=1e-6)
