import json

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jglmm
from jglmm.cli import main
from tests.el.conftest import quick_compiling  # noqa: F401

N = 240


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, arm = rng.normal(size=N), rng.choice(["a", "<b>"], N)
    responded = rng.random(N) < 0.6
    called = ~responded & (rng.random(N) < 0.4)
    y = 1 + x + rng.normal(size=(2, N)) - 0.8 * ~responded
    y[:, ~responded & ~called] = np.nan
    return pd.DataFrame({"y": y[0], "y2": y[1], "x": x, "arm": arm, "called": called})


@pytest.fixture(scope="module")
def result(table):
    with jax.enable_x64(False):
        return jglmm.estimate("y ~ x + arm", table, follow_up="called")


def imputed(table, response):
    """(E2) for a linear target, in NumPy: the filled-in response, the columns and the tilt."""
    y, called = table[response].to_numpy(), table.called.to_numpy()
    responded = ~np.isnan(y[:, 0]) & ~called
    x = np.column_stack([np.ones(N), table.x, table.arm == "a"])
    error = y - x @ np.linalg.lstsq(x[responded], y[responded])[0]
    shift = error[called].mean(axis=0)
    tilt = -np.linalg.solve(error[responded].T @ error[responded] / responded.sum(), shift)
    share = (responded + called * (~responded).sum() / called.sum())[:, None]
    m0 = x @ np.linalg.lstsq(x[responded], y[responded])[0] + shift
    return m0 + share * np.nan_to_num(y - m0), x, tilt


def test_the_mean_and_what_is_shown(table, result):
    filled, _, tilt = imputed(table, ["y"])
    assert (result.coef["mean"], result.tilt) == pytest.approx((filled.mean(), tilt[0]), rel=1e-9)
    complete, share = table.y[~table.called].mean(), (table.y.isna() | table.called).mean()
    assert (result.complete_cases["mean"], result.share_missing) == pytest.approx((complete, share))
    (lower, upper), (low, high) = result.confint()["mean"], result.confint(0.5)["mean"]
    assert lower < low < result.coef["mean"] < high < upper
    for shown in (f"{share:.1%}", f"{complete:.4f}", f"{result.tilt_confint()[1]:.4g}"):
        assert shown in result.summary()
    assert result.tidy().loc[0, ["term", "lower", "upper"]].tolist() == ["mean", lower, upper]


def test_a_polars_frame_and_a_file_with_blank_flags_give_the_same(
    table, result, tmp_path, capsys, monkeypatch
):
    other = jglmm.estimate("y ~ . - y2", pl.from_pandas(table[::-1]), follow_up="called")
    assert other.confint()["mean"] == pytest.approx(result.confint()["mean"])
    monkeypatch.setattr("jglmm.cli.cache_folder", lambda: None)
    path = tmp_path / "survey.csv"
    table.assign(called=np.where(table.called, "yes", "")).to_csv(path, na_rep="NA")
    assert main(["estimate", str(path), "y ~ x + arm", "--follow-up", "called", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"] == pytest.approx(result.coef)
    assert main(["estimate", str(path), "y ~ x + arm"]) == 1
    assert "not identified" in capsys.readouterr().err


def test_a_regression_of_a_vector_response(table):
    fit = jglmm.estimate(
        "cbind(y, y2) ~ arm", table, "regression", auxiliary="x", follow_up="called"
    )
    filled, x, tilt = imputed(table, ["y", "y2"])
    assert list(fit.coef) == ["y: Intercept", "y: arm[T.a]", "y2: Intercept", "y2: arm[T.a]"]
    np.testing.assert_allclose(
        list(fit.coef.values()), np.linalg.lstsq(x[:, [0, 2]], filled)[0].T.ravel()
    )
    np.testing.assert_allclose(fit.tilt, tilt)


def test_with_nothing_missing_quantiles_are_the_samples(table):
    fit = jglmm.estimate("`<x>` ~ 1", table.rename(columns={"x": "<x>"}), [0.25, 0.9])
    assert (
        list(fit.coef.values()) == np.quantile(table.x, [0.25, 0.9], method="inverted_cdf").tolist()
    )
    assert "&lt;x&gt;" in fit._repr_html_() and "<x>" not in fit._repr_html_()


def test_the_tipping_point_is_where_the_interval_meets_the_null(result):
    analysis = result.sensitivity(np.linspace(0, 1, 6), null=0.6)
    assert np.all(np.diff(analysis.estimates[:, 0]) < 0)
    again = result.sensitivity([analysis.tipping_point["mean"]]).tidy()
    assert again.lower[0] == pytest.approx(0.6, abs=2e-3)
    assert analysis.plot().axes[0].lines[-1].get_xdata()[0] == analysis.tipping_point["mean"]
    with pytest.warns(jglmm.JglmmWarning, match="most of the weight"):
        assert np.isnan(result.sensitivity([4.0], null=99).tipping_point["mean"])


def test_the_profile_meets_the_cut_at_the_interval(result):
    curve = result.plot("profile").axes[0].lines[0]
    ends = np.interp(result.confint()["mean"], *curve.get_data())
    np.testing.assert_allclose(ends, result.fits[0].cut, rtol=1e-3)


def first(mask):
    return mask & (mask.cumsum() == 1)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"follow_up": None}, "not identified.*follow-up.*instrument.*sensitivity"),
        ({"called": False}, {}, "not identified"),
        ({"called": lambda t: t.y.isna()}, {}, r"'called' marks row \d+ .* no 'y'"),
        ({"called": lambda t: 2 * t.called}, {}, "'called' must hold true and false"),
        ({"called": lambda t: first(t.called)}, {}, "at least 2 followed-up rows"),
        ({"x": lambda t: t.x.where(t.index != 6)}, {}, "'x' has 1 missing, the first in row 7"),
        ({"x": lambda t: 1.0 * t.y.isna()}, {}, "among the respondents, 'x' is constant"),
        ({"arm": lambda t: np.where(t.called, "late", "a")}, {}, "no respondent has .*'late'"),
        ({"y": np.nan, "called": False}, {}, "no row responded"),
        ({"y2": 1.0 * np.arange(N)}, {"formula": "cbind(y, y2, x) ~ arm"}, "missing together"),
        ({}, {"formula": "y ~ x + (1 | arm)"}, "no random term"),
        ({}, {"formula": "y ~ x + called"}, "'called' cannot be a covariate"),
        ({}, {"follow_up": "caled"}, "did you mean 'called'"),
        ({}, {"family": "poisson"}, "'y' must hold whole numbers"),
        ({}, {"target": 25}, "between 0 and 1"),
        ({}, {"target": lambda theta, y, x: y - theta}, "needs start="),
        ({}, {"tilt": [0, 1]}, "sensitivity"),
        ({}, {"sampling": jglmm.missing.Sampling(10**6, None)}, "more than the limit"),
    ],
)
def test_bad_input_is_named(table, changes, options, message):
    options = {"formula": "y ~ x + arm", "follow_up": "called"} | options
    with pytest.raises(jglmm.JglmmError, match=message):
        jglmm.estimate(table=table.assign(**changes), **options)


def test_a_small_follow_up_is_warned_of(table):
    few = table[~table.called | (table.called.cumsum() <= 5)]
    with pytest.warns(jglmm.JglmmWarning, match="Only 5 nonrespondents"):
        jglmm.estimate("y ~ x + arm", few, follow_up="called")
