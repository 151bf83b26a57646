"""`missing=` and `known_mean=` in the table layer and on the command line."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jglmm
from jglmm.cli import main

FORMULA = "y ~ x + (1 | id)"
FOLLOWED = jglmm.Nonignorable("~ w", follow_up="called")


@pytest.fixture(scope="module")
def table():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(200), 8)
    x, w = rng.standard_normal((2, len(subject)))
    y = 0.3 + x + rng.standard_normal(200)[subject] + rng.standard_normal(len(subject))
    seen = rng.random(len(y)) < expit(1 + w - y)
    called = ~seen & (rng.random(len(y)) < 0.3)
    return pd.DataFrame(
        {"id": subject, "x": x, "w": w, "called": called, "y": np.where(seen | called, y, np.nan)}
    )


@pytest.fixture(scope="module")
def model(table):
    return jglmm.fit(FORMULA, table, "gaussian", missing=FOLLOWED)


def test_missing_rows_are_kept_and_corrected_for(table, model, tmp_path):
    assert (model.n_rows, model.n_dropped, model.converged) == (len(table), 0, True)
    for name, truth in {"Intercept": 0.3, "x": 1.0}.items():
        assert abs(model.coef[name] - truth) < 2.5 * model.se[name]
    assert abs(model.tilt + 1) < 2.5 * model.tilt_se
    assert "tilt -" in model.summary() and "nonresponse" in model.diagnostics
    np.testing.assert_array_equal(np.isnan(model.residuals()), table.y.isna())
    model.save(tmp_path / "model.json")
    assert jglmm.load(tmp_path / "model.json").tilt == model.tilt


def test_sensitivity_moves_the_intercept_with_the_tilt(model):
    frame = model.sensitivity([-2, model.tilt, 0]).query(
        "effect == 'fixed' and term == 'Intercept'"
    )
    assert frame.converged.all() and frame.estimate.is_monotonic_decreasing
    assert frame.estimate.iloc[1] == pytest.approx(model.coef["Intercept"], abs=1e-6)


def test_the_command_line_gives_the_same(table, model, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("jglmm.cli.cache_folder", lambda: None)
    table.to_csv(tmp_path / "data.csv", index=False, na_rep="NA")
    options = ["--missing", "~ w", "--follow-up", "called", "--sensitivity", "-1", "0", "--json"]
    assert main(["fit", str(tmp_path / "data.csv"), FORMULA, "--family", "gaussian", *options]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["coef"] == pytest.approx(model.coef) and set(result["sensitivity"]["tilt"]) == {
        -1,
        0,
    }


def test_a_known_mean_is_used_and_tested(table):
    complete = table.assign(y=table.x + table.w + table.id % 3)
    true = jglmm.fit(FORMULA, complete, "gaussian", known_mean=1.0)
    assert true.moment_p_value > 0.05 and true.se["Intercept"] < 0.04
    np.testing.assert_allclose(
        list(true.el_confint().values()), list(true.confint().values()), atol=0.01
    )
    with pytest.warns(jglmm.JglmmWarning, match="reject the known mean"):
        jglmm.fit(FORMULA, complete, "gaussian", known_mean=1.4)
    with pytest.raises(jglmm.FitError, match="known mean"):
        jglmm.fit(FORMULA, complete, "gaussian", known_mean=40.0)


@pytest.mark.parametrize(
    ("edit", "option", "message"),
    [
        ({"called": True}, FOLLOWED, "'called' marks row .* no 'y'"),
        ({"called": False}, FOLLOWED, "not identified"),
        (
            {"w": lambda t: t.w.mask(t.index == 4)},
            FOLLOWED,
            "'w' has 1 missing, the first in row 5",
        ),
        ({"w": 1.0}, FOLLOWED, "'w' are constant"),
        ({}, jglmm.Nonignorable("~ y", tilt=1), "'y' cannot be in the response model"),
    ],
)
def test_bad_input_is_named(table, edit, option, message):
    with pytest.raises(jglmm.InputError, match=message):
        jglmm.fit(FORMULA, table.assign(**edit), "gaussian", missing=option)


def test_without_a_follow_up_or_a_tilt_nothing_is_identified():
    with pytest.raises(jglmm.InputError, match="not identified"):
        jglmm.Nonignorable("~ w")
