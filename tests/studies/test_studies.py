"""The shipped studies at their quick settings, which share their shapes to compile less."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jglmm import studies
from jglmm.cli import main

ROOT = Path(__file__).resolve().parents[2]


def quick(name, folder):
    config = ROOT / "configs" / f"{name}.toml"
    assert main(["study", str(config), "--out", str(folder), "--quick", "--no-progress"]) == 0
    summary = pd.read_csv(folder / "summary.csv", keep_default_na=False)
    assert not summary["failed"].any()
    return summary.set_index(["method", "metric", "term"])["value"]


@pytest.mark.parametrize("name", ["glmmpen", "scenarios", "penalties", "combined"])
def test_a_selection_study_finds_strong_effects(name, tmp_path, capsys):
    found = quick(name, tmp_path)
    assert (found[:, "true_fixed", ""] >= 1.5).all()
    assert (found[:, "false_fixed", ""] <= 0.5).all()
    assert "| 0 of 4 |" in capsys.readouterr().out


def test_only_the_tilted_estimators_find_the_mean(tmp_path):
    bias = quick("missing", tmp_path)[:, "bias", "mean"]
    assert abs(bias[["default", "kernel tilting"]]).max() < 0.07
    assert bias["complete cases"] > bias["MAR imputation"] > 0.2


def test_real_data(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    from real_data import report

    # lme4's fit of sleepstudy has a slope of 10.47 on Days, and a random slope.
    assert re.search(r"Days 10\.5 \(1\.5\) \| Intercept 24, Days 5\.7 \| converged", report(True))


def test_the_command_names_a_mistake_in_one_line(tmp_path, capsys):
    (tmp_path / "study.toml").write_text("sead = 1")
    assert main(["study", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]) == 1
    assert re.fullmatch(r"jglmm: error: .*did you mean 'seed'\?\n", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


def test_the_manuals_config_loads(tmp_path):
    page = (ROOT / "docs" / "studies.md").read_text(encoding="utf-8")
    (tmp_path / "study.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert len(studies.load(tmp_path / "study.toml").designs) == 6


def test_a_method_grows_to_what_is_needed_and_no_further():
    outcome = {"needed": np.array([20, 3])}
    larger = studies.Select(capacity=(16, 4)).enlarged(outcome)
    assert larger.capacity == (32, 4)
    assert larger.enlarged({"needed": np.array([20, 5])}).capacity == (32, 8)
    assert larger.enlarged({"needed": np.array([10**6, 3])}) is None
    for_counts = studies.Select(rows="corrected").enlarged({"needed": np.array([5, 3])})
    assert (for_counts.capacity, for_counts.missing_nodes) == ((16, 4), 64)
