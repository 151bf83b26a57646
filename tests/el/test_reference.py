"""Values from melt, gmm, emplik and statsmodels.

Tolerances are the larger of 1e-9 and twice the entry's largest gap to a second solver.
Data are padded to one length, so that entries share compiled programs.
"""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jglmm import el

N = 272


@pytest.fixture(scope="module")
def check(shared):
    entries = json.loads((shared / "reference/el/el.json").read_text())["entries"]

    def compare(name, **ours):
        entry = entries[name]
        for key, value in ours.items():
            gap = max(entry["independent_check_max_abs_diff"].values())
            tolerance = 1e-6 if key == "se" else max(1e-9, 2 * gap)
            np.testing.assert_allclose(
                np.ravel(value), entry["values"][key], rtol=0, atol=tolerance, err_msg=key
            )

    return compare


@pytest.fixture(scope="module")
def read(shared):
    def columns(name, *names):
        values = pd.read_csv(shared / f"reference/el/{name}.csv")[list(names)].dropna().to_numpy()
        padding = max(N - len(values), 0)
        return np.pad(1.0 * values, ((0, padding), (0, 0))), np.pad(
            np.ones(len(values)), (0, padding)
        )

    return columns


def mean(theta, y):
    return y - theta


def regression(theta, data):
    x = data.at[:, 0].set(1.0)
    return x * (data[:, 0] - x @ theta)[:, None]


def ends(*arguments, **options):
    return el.interval(*arguments, **options)[:2]


def test_ratios(check, read):
    precip, weight = read("precip", "precip")
    faithful, _ = read("faithful", "eruptions", "waiting")
    for name, rows, w in [
        ("precip_mean_30", precip - 30, weight),
        ("precip_mean_30_emplik", precip - 30, weight),
        ("precip_mean_near_hull", precip - 66, weight),
        ("precip_median_33", (precip <= 33) - 0.5, weight),
        ("faithful_mean", faithful - [3.5, 70], None),
        ("faithful_mean_far", faithful - [3, 75], None),
    ]:
        solution = el.solve(rows, w)
        check(name, stat=solution.statistic, **{"lambda": solution.multiplier})
    check("precip_mean_30", logp_first5=np.log(el.solve(precip - 30, weight).weights[:5]))


def test_means(check, read):
    y, weight = read("precip", "precip")
    fit = el.fit(mean, [0.0], y, weight)
    ci95, ci90 = (ends(mean, fit, y, weight, level=level) for level in (0.95, 0.9))
    check("precip_mean_30", estimate=fit.theta, ci95=ci95, ci90=ci90)

    y, weight = read("faithful", "eruptions", "waiting")
    fit = el.fit(mean, [0.0, 0.0], y, weight)
    check("faithful_mean", estimate=fit.theta, ci95_lower_then_upper=ends(mean, fit, y, weight))

    y, _ = read("actg175", "cd496")
    fit, solution = el.fit(mean, [0.0], y), el.solve(y - 320)
    check("actg_cd496_complete_case", estimate=fit.theta, ci95=ends(mean, fit, y))
    check("actg_cd496_complete_case", stat=solution.statistic, **{"lambda": solution.multiplier})


def test_regressions(check, read):
    data, weight = read("mtcars", "mpg", "wt", "qsec")
    fit = el.fit(regression, np.zeros(3), data, weight)
    at = el.solve(regression(jnp.array([20, -5, 0.9]), jnp.asarray(data)), weight)
    check(
        "mtcars_lm", estimate=fit.theta, stat_at_point=at.statistic, lambda_at_point=at.multiplier
    )
    check("mtcars_lm_statsmodels", ci95_wt=ends(regression, fit, data, weight, index=1))

    data, _ = read("faithful", "eruptions", "waiting")
    fit = el.fit(regression, np.zeros(2), data)
    slope = ends(regression, fit, data, index=1)
    profile = el.test(regression, fit, data, index=1, value=0.073).statistic
    check("faithful_lm", estimate=fit.theta, ci95_slope_upper=slope[1])
    check("faithful_lm", **{"profile_stat_slope_0.073": profile})
    check("faithful_lm_statsmodels", ci95_slope=slope)


def test_variance(check, read):
    def rows(theta, y):
        return jnp.hstack([y - theta[0], (y - theta[0]) ** 2 - theta[1]])

    y, weight = read("precip", "precip")
    fit = el.fit(rows, [30.0, 100.0], y, weight)
    statistic = el.test(rows, fit, y, weight, index=1, value=150.0).statistic
    check("precip_var_statsmodels", stat=statistic, ci95=ends(rows, fit, y, weight, index=1))


def symmetric(theta, y):
    e = y / 10 - theta[0]
    return jnp.hstack([e, e**2 - theta[1], e**3])


def instrumental(theta, data):
    return data.at[:, 1].set(1.0)[:, 1:] * (data[:, :1] - theta[0] - theta[1] * data[:, 1:2])


def randomised(theta, data):
    y, treat, baseline = data.T
    e = y / 100 - theta[0] - theta[1] * treat
    return jnp.column_stack([e, e * treat, (treat - 0.75) * baseline / 100])


@pytest.mark.parametrize(
    ("name", "rows", "columns"),
    [
        ("precip_gel", symmetric, ("precip", "precip")),
        ("mtcars_gel_iv", instrumental, ("mtcars", "mpg", "wt", "disp", "drat")),
        ("actg_cd420_gel", randomised, ("actg175", "cd420", "treat", "cd40")),
    ],
)
def test_over_identified(check, read, name, rows, columns):
    fit = el.fit(rows, [3.0, 1.0], *read(*columns))
    check(name, estimate=fit.theta, lambda_gmm_sign=-fit.multiplier, overid_stat=fit.statistic)
    se = fit.se
    if rows is instrumental:  # given a formula, gmm weighs S by the probabilities, but not D
        data, weight = read(*columns)
        slope = jax.jacfwd(lambda theta: weight @ rows(theta, jnp.asarray(data)))(fit.theta)
        moments = np.asarray(rows(fit.theta, jnp.asarray(data)))
        spread = weight.sum() * moments.T @ (np.asarray(fit.weights)[:, None] * moments)
        se = np.sqrt(np.diag(np.linalg.inv(slope.T @ np.linalg.solve(spread, slope))))
        np.testing.assert_allclose(fit.se, se, rtol=2e-3)
    check(name, se=se)
