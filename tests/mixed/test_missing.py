"""Missing responses and extra moments in mixed models."""

import jax
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit

from experiments import traps
from jglmm import el, families, mixed
from jglmm.families import Response
from jglmm.mixed.imputation import imputing
from jglmm.mixed.nonresponse import Nonresponse, attach
from jglmm.numerics.status import Status

LAWS = {
    "binomial": (1.0, lambda mu: stats.binom(9, mu)),
    "poisson": (1.0, stats.poisson),
    "negative_binomial": (0.3, lambda mu: stats.nbinom(1 / 0.3, 1 / (1 + 0.3 * mu))),
    "gamma": (0.3, lambda mu: stats.gamma(1 / 0.3, scale=0.3 * mu)),
    "gaussian": (2.0, lambda mu: stats.norm(mu, 2**0.5)),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_missing_row_reports_the_imputed_score(name):
    family, (phi, law) = families.get(name), LAWS[name]
    eta, h = np.linspace(-1, 2.5, 6), np.linspace(2, 0, 6)[:, None]
    model = Nonresponse(np.zeros(6, bool), None, h, np.array([1, -0.4, 0]), None)
    response = Response(np.ones(6), np.full(6, 9.0) if name == "binomial" else None, model)
    wrapped = imputing(family, 32)
    loglik, score = jax.jit(lambda *a: (wrapped.log_likelihood(*a), wrapped.score(*a)))(
        response, eta, phi
    )
    y = law(np.asarray(family.link.mean(eta))).ppf((np.arange(5000)[:, None] + 0.5) / 5000)
    chance = expit(0.4 * y - h.T)
    complete = jax.jit(family.score)(response._replace(y=y), eta + 0 * y, phi)
    np.testing.assert_allclose(loglik, np.log(chance.mean(0)), atol=3e-3)
    np.testing.assert_allclose(score, np.average(complete, 0, chance), atol=1e-2)


def dropout(seed):
    rng = np.random.default_rng(seed)
    data = traps.draw(traps.BINARY, rng)
    seen = rng.random(len(data.y)) < expit(1.8 + data.x[:, 3] - 2 * data.y)
    follow_up = ~seen & (rng.random(len(seen)) < 0.2)
    hidden = data._replace(y=np.where(seen | follow_up, data.y, np.nan))
    return data, hidden, mixed.Missing(seen, data.x[:, [0, 3]], follow_up)


def test_the_response_model_is_the_offset_logistic_regression():
    data, hidden, missing = dropout(0)
    fitted = jax.jit(attach)
    model, real = fitted(hidden, missing)[0].extra, data.weight > 0
    known = real & (missing.seen | missing.follow_up)
    columns = np.column_stack([missing.covariates, data.y])[known]
    offset = -np.log(missing.follow_up[real & ~missing.seen].mean())
    root = optimize.fsolve(
        lambda a: (missing.seen[known] - expit(offset + columns @ a)) @ columns, [0, 0, 0]
    )
    np.testing.assert_allclose(model.coefficients, [*root, -offset], atol=1e-7)
    nobody = mixed.Missing(missing.seen, missing.covariates, np.zeros_like(known))
    assert fitted(hidden, nobody)[1] == Status.NOT_IDENTIFIED
    with pytest.raises(ValueError, match="not identified"):
        attach(hidden, mixed.Missing(missing.seen, missing.covariates))


def test_selection_is_corrected_and_with_no_row_missing_is_the_plain_one():
    capacity, truth = traps.BINARY.capacity, traps.BINARY.beta
    plain = traps.selector("binomial", capacity)
    right, errors, biased = 0, [], []
    for seed in range(10):
        data, hidden, missing = dropout(seed)
        result = mixed.select(hidden, families.binomial(), capacity=capacity, missing=missing)
        right += traps.exact(result, traps.BINARY)
        errors += [(result.beta[j] - value) / result.se[j] for j, value in truth.items()]
        errors.append((result.fit.tilt + 2) / result.fit.tilt_se)
        biased.append(plain(data._replace(weight=data.weight * missing.seen)).beta[0] - truth[0])
    assert right >= 8 and np.mean(biased) < -0.5
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.3

    everyone = np.ones_like(missing.seen)
    nothing = mixed.Missing(everyone, missing.covariates, ~everyone)
    result, usual = (
        mixed.select(data, families.binomial(), capacity=capacity, missing=nothing),
        plain(data),
    )
    assert result.status == Status.CONVERGED
    np.testing.assert_allclose(result.beta, usual.beta, atol=1e-9)
    np.testing.assert_allclose(result.se, usual.se, atol=1e-9)


def balanced(seed, subjects=60, visits=4):
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(subjects), visits)
    y = 1 + rng.standard_normal(subjects)[subject] + rng.standard_normal(len(subject))
    one = np.ones((len(y), 1))
    return mixed.make_data(y, one, one, subject), y.reshape(subjects, visits).mean(1)


def test_on_a_balanced_design_it_is_empirical_likelihood_for_the_subject_means():
    """beta is then their mean, so both the interval and the moment have a closed counterpart."""
    data, means = balanced(0)

    def second_moment(beta, data, known):
        means = data.by_subject(data.y)[:, None] / 4
        return (means - beta[0]) ** 2 - known

    fit = jax.jit(lambda moments: mixed.fit(data, families.gaussian(), moments=moments))
    result = fit(mixed.Moments(second_moment, 1.25))

    def statistic(beta):
        return float(
            el.solve(np.column_stack([means - beta, (means - beta) ** 2 - 1.25])).statistic
        )

    best = optimize.minimize_scalar(statistic, (0.9, 1.1), tol=1e-10)
    assert result.beta[0] == pytest.approx(best.x, abs=0.01 * float(result.se[0]))  # to first order
    assert result.moment_statistic == pytest.approx(best.fun, abs=1e-4)
    assert fit(mixed.Moments(second_moment, 2.5)).moment_statistic > stats.chi2.isf(0.001, 1)
    assert fit(mixed.Moments(second_moment, -1.0)).status == Status.INFEASIBLE

    ends = jax.jit(lambda: mixed.fit(data, families.gaussian(), el_level=0.9))().el_interval[0]
    ratios = jax.vmap(lambda end: el.solve((means - end)[:, None]).statistic)(ends)
    np.testing.assert_allclose(ratios, stats.f.ppf(0.9, 1, 59), rtol=1e-4)
