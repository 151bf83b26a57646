"""A NumPy prototype of each form, and two other estimators from the R package NMAR."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

from jglmm import el, missing
from jglmm.missing.equations import choose_method, corrected_rows, impute, plain_rows


@pytest.fixture(scope="module")
def values(shared):
    entries = json.loads((shared / "reference/el/el.json").read_text())["entries"]
    return {name: entry["values"] for name, entry in entries.items()}


def rows_of(form, data):
    """For the mean, the CDF at 3 and a regression: the plain and corrected rows at theta = 0."""

    def both(target, theta):
        imputed = impute(
            choose_method(data, missing.Normal(), form, False, None), data, target, None, None
        )
        return plain_rows(theta, imputed), corrected_rows(theta, imputed)

    mean, cdf = both(missing.Mean(), np.zeros(1)), both(missing.Quantile(0.0), np.full(1, 3.0))
    return mean, cdf, both(missing.Regression(), np.zeros(2))[0]


def shifted(theta, rows):
    return rows - theta[None]


@pytest.mark.parametrize(("form", "key"), [("source", "seed"), ("direct",) * 2, ("augmented",) * 2])
def test_each_form_matches_the_prototype(shared, values, form, key):
    table = pd.read_csv(shared / "reference/el/actg175_followup.csv")
    x = np.column_stack([np.ones(len(table)), table.x1, table.x2])
    y = table.y_full.where(table.delta + table.followup > 0).to_numpy()
    data = missing.make_data(y, x, followed_up=table.followup.to_numpy(), design=x[:, :2])
    mean, cdf, regression = jax.device_get(jax.jit(rows_of, static_argnums=0)(form, data))

    def summarise(rows):
        fit = el.fit(shifted, np.zeros(1), rows)
        return np.ravel([fit.theta, *el.interval(shifted, fit, rows)[:2]])

    expected = values["actg_followup_prototype"][key]
    for ours, point, interval in [
        (mean[0], "mean", "mean_ci95_uncorrected_chi2"),
        (mean[1], "mean", "mean_ci95_corrected_chi2"),
        (cdf[1], "cdf_at_3", "cdf_at_3_ci95_corrected_chi2"),
    ]:
        np.testing.assert_allclose(
            summarise(ours), [expected[point], *expected[interval]], atol=1e-8
        )
    coefficients = np.linalg.solve(x[:, :2].T @ x[:, :2], regression.sum(axis=0))
    np.testing.assert_allclose(coefficients, expected["regression_y_on_1_x1"], atol=1e-9)

    if form == "augmented":
        fit, whole = missing.estimate(data, index=()), values["actg_followup_prototype"]
        params = np.asarray(fit.params)
        ours = [fit.tilt, np.exp(2 * params[3]), *params[:3]]
        np.testing.assert_allclose(ours, [whole["phi"], whole["sigma2"], *whole["beta"]], atol=1e-9)


def test_the_nmar_package(shared, values):
    table = pd.read_csv(shared / "reference/el/actg175.csv")
    y, z = table.cd496.to_numpy() / 100, table[["cd420"]].to_numpy() / 100
    ones, seen = np.ones_like(z), ~np.isnan(y)

    # Its EL engine solves (E3) with the instrument as one more moment. At its tilt, (E3) is ours.
    peer = values["actg_cd496_nmar_el"]
    intercept, tilt = peer["response_coef"]
    calibration = missing.calibrate(ones, y, seen, tilt)
    np.testing.assert_allclose(calibration.coefficients, [intercept], atol=1e-9)
    data = missing.make_data(y, ones, instruments=z)
    weighted = missing.estimate(data, tilt=tilt, index=())
    np.testing.assert_allclose(weighted.theta, [peer["estimate"]], atol=1e-9)

    # Our own tilt comes from the likelihood (E6), so it agrees only within its sampling error.
    for name, rows in [("actg_cd496_nmar_el", len(y)), ("actg_cd496_nmar_exptilt", 2000)]:
        fit = missing.estimate(data._replace(weight=1.0 * (np.arange(len(y)) < rows)), index=())
        assert abs(fit.theta[0] - values[name]["estimate"]) < fit.se[0] / 4
        assert abs(fit.tilt - values[name]["response_coef"][1]) < fit.tilt_se / 4
