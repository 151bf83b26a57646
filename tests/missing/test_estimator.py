import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit

from jglmm import families, missing
from jglmm.numerics.status import Status

KEY = np.array([0, 1], np.uint32)


def fit(data, *arguments, **options):
    return jax.device_get(missing.estimate(data, *arguments, **options))


def test_default_intervals_cover_where_complete_cases_are_biased(simulate):
    truth = simulate(n=2_000_000)[0].mean()
    samples = [simulate(seed) for seed in range(1, 401)]
    fits = [fit(data) for data in samples]
    assert 0.92 <= np.mean([each.lower <= truth <= each.upper for each in fits]) <= 0.98
    assert 0.92 <= np.mean([each.tilt_lower <= 0.5 <= each.tilt_upper for each in fits]) <= 0.98
    complete = missing.complete_cases(samples[0], index=())
    np.testing.assert_allclose(complete.theta, samples[0].y[samples[0].responded].mean())
    assert complete.theta[0] > truth + 2 * complete.se[0]


def test_unseen_values_order_and_padding_change_nothing(simulate):
    data, counts = simulate(), np.tile([2, 1, 0, 1], 100)
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(400), counts))
    hidden = np.where((data.responded | data.followed_up) & (counts > 0), data.y, np.nan)
    weighted = fit(data._replace(y=hidden, weight=1.0 * counts))
    repeated = fit(jax.tree.map(lambda leaf: leaf[rows], data))
    np.testing.assert_allclose(np.hstack(weighted), np.hstack(repeated), rtol=1e-8, atol=1e-10)

    moved = fit(data._replace(y=1e4 + 1e3 * data.y, x=data.x * [1, 1e-4, 1e4] + [0, 0, 1e6]))
    plain = fit(data)
    np.testing.assert_allclose(
        [moved.lower[0], 1e3 * moved.tilt], [1e4 + 1e3 * plain.lower[0], plain.tilt]
    )


def test_failures_are_named(simulate):
    data = simulate()
    for changes, status in [
        ({"followed_up": np.zeros(400, bool)}, Status.NOT_IDENTIFIED),
        ({"x": data.x[:, [0, 1, 1]]}, Status.COLLINEAR),
        ({"y": np.where(data.followed_up, np.nan, data.y)}, Status.NON_FINITE),
    ]:
        assert fit(data._replace(**changes)).status == status
    with pytest.raises(ValueError, match=r"not identified.*follow-up.*instrument.*sensitivity"):
        missing.estimate(data._replace(followed_up=None))
    with pytest.raises(ValueError, match="give a key"):
        missing.estimate(data, sampling=missing.Sampling())


def test_the_corrected_error_is_the_infinitesimal_jackknife_for_a_poisson_regression(simulate):
    """(E4) must agree with the derivative in the rows' weights, and that with a refit."""
    data = simulate(law="poisson")

    def slope(weight):
        target, law = missing.Regression(families.poisson()), missing.Poisson()
        result = missing.estimate(
            data._replace(weight=weight), target, law, form="source", index=()
        )
        return result.theta[1], result

    run = jax.jit(jax.grad(slope, has_aux=True))
    influence, result = jax.device_get(run(data.weight))
    np.testing.assert_allclose(result.se[1], np.linalg.norm(influence), rtol=1e-8)
    assert abs(result.tilt - 0.5) < 3 * result.tilt_se
    step = 1e-4 * np.cos(np.arange(400))
    up, down = (np.asarray(run(data.weight + h)[1].theta)[1] for h in (step, -step))
    np.testing.assert_allclose(influence @ step, (up - down) / 2, rtol=1e-5)


def mean_and_known_covariate(theta, y, x):
    return jnp.array([y**2 - theta[0], x[1]])


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (missing.Moments(mean_and_known_covariate, 1.0, nodes=3), {"form": "weighted"}),
        (missing.Quantile(0.3), {"form": "source", "law": missing.Residual()}),
    ],
)
def test_derivatives_in_data_weights_and_tilt_beside_a_failed_replicate(simulate, target, options):
    data, wave = simulate(), np.cos(np.arange(400))
    batch = np.stack([data.y, np.nan * data.y])

    def one(at, y):
        x = data.x + at[1] * np.outer(wave, [0, 1, 0])
        moved = data._replace(y=y + at[0] * wave, x=x, weight=1 + at[2] * wave)
        result = missing.estimate(moved, target, tilt=at[3], index=(), **options)
        return jnp.where(result.status == 0, result.theta[0], 0.0)

    run = jax.jit(jax.value_and_grad(lambda at: jax.vmap(one, (None, 0))(at, batch).sum()))
    at = np.array([0.1, 0.1, 0.1, 0.5])
    central = [(float(run(at + h)[0]) - float(run(at - h)[0])) / 2e-6 for h in 1e-6 * np.eye(4)]
    assert np.any(central)
    np.testing.assert_allclose(run(at)[1], central, rtol=1e-5, atol=1e-9)


def test_the_users_own_density_with_resampling_agrees_with_exact_tilting(simulate):
    own = missing.Density(
        log_density=lambda p, y, x: jax.scipy.stats.norm.logpdf(y, x @ p[:3], jnp.exp(p[3])),
        draw=lambda key, p, x: x @ p[:3] + jnp.exp(p[3]) * jax.random.normal(key),
        guess=lambda y, x, weight: jnp.zeros(4),
        tilts=(0.0, np.inf),
    )
    options = {"form": "source", "sampling": missing.Sampling(300, 30), "key": KEY, "index": ()}
    drawn, exact = fit(simulate(), law=own, **options), fit(simulate())
    np.testing.assert_allclose(drawn.params, exact.params, atol=1e-8)
    assert abs(drawn.theta - exact.theta) < exact.se / 4
    np.testing.assert_allclose([drawn.se[0], drawn.tilt], [exact.se[0], exact.tilt], rtol=0.1)
    assert 150 < drawn.effective_size < 300
    assert fit(simulate(tilt=-0.5), law=own, **options).status == Status.INFINITE_NORMALISER


def test_a_gamma_tilt_past_the_rate_is_refused(simulate):
    data = simulate(law="gamma")
    result = jax.device_get(
        missing.sensitivity(
            data, np.array([-9.0, 0.5]), law=missing.Gamma(), form="source", index=()
        )
    )
    assert result.status.tolist() == [Status.INFINITE_NORMALISER, Status.CONVERGED]
    assert abs(result.theta[1] - data.y.mean()) < 2 * result.se[1]


def test_an_instrument_gives_the_logistic_coefficient_and_is_checked_for_strength(simulate):
    y, x, responded, _, weight, *_ = simulate()
    data = missing.Data(y, x[:, [0, 2]], responded, None, weight, instruments=x[:, 1:2])
    result = fit(data, index=())
    beta, (full,) = np.linalg.lstsq(x[responded], y[responded])[:2]
    (short,) = np.linalg.lstsq(data.x[responded], y[responded])[1]
    columns = np.column_stack([data.x, x @ beta])
    logistic = optimize.root(lambda a: (responded - expit(columns @ a)) @ columns, np.zeros(3))
    np.testing.assert_allclose(result.tilt, logistic.x[2], rtol=1e-7)
    np.testing.assert_allclose(result.instrument_f, (short / full - 1) * (responded.sum() - 3))
    noise = simulate(1).x[:, 1:2]
    assert fit(data._replace(instruments=noise), index=()).status == Status.WEAK_INSTRUMENT


def test_calibration_balances_the_covariates_or_says_that_it_cannot(simulate):
    y, h, responded, *_ = simulate()
    weight = np.tile([2.0, 0.0, 1.0, 1.0], 100)
    result = jax.device_get(
        missing.calibrate(h, np.where(responded, y, np.nan), responded, 0.7, weight)
    )
    rows = (responded / expit(h @ result.coefficients + 0.7 * y) - 1)[:, None] * h
    np.testing.assert_allclose([weight @ rows, result.residual], 0, atol=1e-8)
    ours = jax.jit(missing.calibration_rows)(result.coefficients, h, y, responded, 0.7)
    np.testing.assert_allclose(ours, rows, atol=1e-12)
    assert missing.calibrate(h, y, h[:, 1] > 0, 0.7, weight).status == Status.INFEASIBLE


def test_the_bootstrap_agrees_with_the_corrected_interval(simulate):
    data = simulate()
    resampled, plain = jax.device_get(missing.bootstrap(KEY, data, replicates=300)), fit(data)
    assert not resampled.failed.any()
    np.testing.assert_allclose(resampled.theta.std(), plain.se, rtol=0.15)
    np.testing.assert_allclose(resampled.tilt.std(), plain.tilt_se, rtol=0.15)
    np.testing.assert_allclose(
        [resampled.lower, resampled.upper], [plain.lower, plain.upper], atol=plain.se[0] / 2
    )
    np.testing.assert_allclose(plain.cut, stats.f.ppf(0.95, 1, data.followed_up.sum() - 1))
