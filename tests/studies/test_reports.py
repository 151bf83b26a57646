from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

from jglmm import studies
from jglmm.numerics.status import Status
from jglmm.studies.metrics import STANDARD, Truth, summarise
from jglmm.studies.reports import with_error


def by_metric(rows):
    return {(row["metric"], row["term"]): row for row in rows}


def test_metrics_and_their_errors_match_theory(normal_mean, tmp_path):
    n, sd = 40_000, 0.2
    study = replace(normal_mean, replicates=n)
    found = by_metric(studies.run(study, tmp_path, batch=1000).summary.to_dict("records"))
    theory = {
        "bias": (0.0, sd / np.sqrt(n)),
        "rmse": (sd, sd / np.sqrt(2 * n)),
        "coverage": (0.95, np.sqrt(0.95 * 0.05 / n)),
    }
    for metric, (value, error) in theory.items():
        assert found[metric, "mean"]["value"] == pytest.approx(value, abs=3.5 * error)
        assert found[metric, "mean"]["mc_se"] == pytest.approx(error, rel=0.05)
    assert found["length", "mean"]["value"] == pytest.approx(0.784)
    assert (tmp_path / "figures" / "rmse.pdf").read_bytes().startswith(b"%PDF")
    assert "seconds" not in (tmp_path / "summary.csv").read_text()
    assert pd.read_csv(tmp_path / "timings.csv")["seconds_per_replicate"][0] > 0


def test_selections_are_counted_and_a_failure_is_a_miss():
    truth = Truth({"Intercept": 0, "a": 1, "b": 0}, [True, True, False], [True, False], True)
    outcomes = {
        "fixed": np.array([[1, 1, 0], [1, 1, 1], [1, 0, 0], [1, 1, 0]], bool),
        "random": np.array([[1, 0], [1, 0], [1, 1], [1, 0]], bool),
        "estimate": np.array([[0, 1.5, 0], [0, 1, 2], [0, 0, 0], [0, 99, 0]]),
        "failed": np.array([0, 0, 0, 1], bool),
    }
    found = by_metric(summarise([outcomes], truth, STANDARD))
    whole = {"exact": 1 / 4, "exact_random": 2 / 4, "true_fixed": 2 / 3, "false_fixed": 1 / 3}
    whole |= {"true_random": 0, "false_random": 1 / 3, "l2_error": 3.5 / 3}
    assert {name: found[name, ""]["value"] for name in whole} == pytest.approx(whole)
    assert found["bias", "a"]["value"] == pytest.approx(-0.5 / 3)
    assert (found["bias", "a"]["used"], found["bias", "a"]["failed"]) == (3, 1)
    assert ("bias", "b") not in found and ("coverage", "a") not in found


@pytest.mark.parametrize("seed", range(5))
def test_the_summary_does_not_depend_on_the_blocks(seed):
    rng = np.random.default_rng(seed)
    estimate, failed = 1e6 + rng.normal(size=(40, 1)), rng.random(40) < 0.3
    failed[0] = seed % 2
    cuts = np.split(np.arange(40), np.sort(rng.choice(np.arange(1, 40), 4, replace=False)))
    blocks = [{"estimate": estimate[cut], "failed": failed[cut]} for cut in cuts]
    bias = by_metric(summarise(blocks, Truth({"t": 0}), STANDARD))["bias", "t"]
    kept = estimate[~failed]
    assert bias["value"] == pytest.approx(kept.mean(), abs=1e-8)
    assert bias["mc_se"] == pytest.approx(kept.std(ddof=1) / np.sqrt(len(kept)), rel=1e-8)


def test_failures_show_in_every_table_and_names_stay_text(normal_mean, tmp_path):
    def fragile(y, key):
        status = jnp.where(y[1] > 3, Status.STEP_LIMIT, Status.CONVERGED)
        return {"estimate": jnp.log(y[:1] - 1), "status": status, "first": y[:2]}

    name = r"=1+1 | <b>$x_1$ 5% \input{a}"
    median = studies.Metric(lambda outcomes, truth: outcomes["first"][:, 0] > 2)
    metrics = {"bias": STANDARD["bias"], "above": median}
    study = replace(normal_mean, methods={name: fragile}, metrics=metrics)
    first = studies.run(study, tmp_path).outcomes("normal", name)["first"]
    failed = ((first[:, 0] < 1) | (first[:, 1] > 3)).sum()

    table = pd.read_csv(tmp_path / "summary.csv")
    assert failed > 0 and set(table["failed"]) == {failed}
    assert set(table["method"]) == {"'" + name} and set(table["metric"]) == {"bias", "above"}
    markdown, latex = ((tmp_path / f"summary.{kind}").read_text() for kind in ("md", "tex"))
    assert markdown.count(f"{failed} of 50") == latex.count(f"{failed} of 50") == 2
    assert r"=1+1 \| \<b\>\$x\_1\$ 5% \\input{a}" in markdown
    assert r"\$x\_1\$ 5\% \textbackslash{}input\{a\}" in latex


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.9512, 0.0151, "0.951 (0.015)"),
        (0.62, 0.034, "0.62 (0.03)"),
        (-0.0001, 0.03, "0.00 (0.03)"),
        (1234.5, 40, "1234 (40)"),
        (1.0, 0.0, "1.00 (0.00)"),
        (0.784, 0.0, "0.784 (0)"),
        (np.nan, np.nan, "-"),
        (np.inf, np.nan, "inf"),
    ],
)
def test_digits_follow_the_error(value, error, text):
    assert with_error(value, error) == text
