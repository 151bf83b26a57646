import json
import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest

import jglmm
from jglmm import cli, examples
from jglmm.tables import programs

FILE, FORMULA = str(examples.PATH), examples.FORMULA


@pytest.fixture
def command(capsys, monkeypatch):
    """Run in this process, which has the programs compiled already."""
    monkeypatch.setattr(cli, "cache_folder", lambda: None)
    return lambda *args: (cli.main([str(arg) for arg in args]), *capsys.readouterr())


def test_the_example(command):
    status, out, err = command("example")
    assert (status, err) == (0, "")
    assert out.strip() == jglmm.select(FORMULA, jglmm.example(), "poisson").summary()


def test_json_save_and_predict(command, tmp_path):
    saved = tmp_path / "m.json"
    options = ("--family", "poisson", "--keep", "age", "--json", "--stability", "--save", saved)
    result = json.loads(command("select", FILE, FORMULA, *options)[1])
    model = jglmm.select(FORMULA, jglmm.example(), "poisson", keep="age")
    for name in ("coef", "se", "loglik", "dispersion"):
        assert result[name] == pytest.approx(getattr(model, name))
    assert (result["selected_random"], result["converged"]) == (model.selected_random, True)
    np.testing.assert_allclose(result["random_cov"], model.random_cov, atol=1e-8)
    assert result["stability"]["frequency"][result["stability"]["term"].index("age")] == 1

    lines = command("predict", saved, FILE)[1].splitlines()
    assert lines[0] == "estimate,lower,upper"
    np.testing.assert_allclose(np.loadtxt(lines[1:], delimiter=",")[:, 0], model.predict(), 1e-6)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["absent.csv", FORMULA], "absent.csv"),
        ([FILE, "episodes ~ stres + (1 | patient)"], "'stress'"),
        ([FILE, "episodes ~ month + (1 | patient) + (1 | site)"], "one grouping factor"),
        ([FILE, "stress ~ month + (1 | patient)"], "whole numbers"),
        ([FILE, FORMULA, "--penalty", "ridge"], "ridge"),
    ],
)
def test_an_error_is_one_line(command, arguments, named):
    status, out, err = command("select", *arguments, "--family", "poisson")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert named in err


def test_saving_does_not_overwrite_the_data(command, tmp_path):
    path = tmp_path / "t.csv"
    path.write_bytes(examples.PATH.read_bytes())
    assert command("fit", path, FORMULA, "--family", "poisson", "--save", path)[0] == 1
    assert path.read_bytes() == examples.PATH.read_bytes()


def test_a_second_run_on_a_similar_file_traces_nothing_and_imports_little(tmp_path):
    rng = np.random.default_rng(0)
    # The sizes lie on both sides of a power of two.
    for name, rows in (("first.csv", 500), ("second.csv", 530)):
        subject, x = np.arange(rows) % 40, rng.normal(size=rows)
        y = x + rng.normal(size=40)[subject] + rng.normal(size=rows)
        pd.DataFrame({"id": subject, "x": x, "y": y}).to_csv(tmp_path / name, index=False)

    def run(name):
        arguments = ["-X", "importtime", "-m", "jglmm", "fit", name, "y ~ x + (1 | id)", "--json"]
        done = subprocess.run(
            [sys.executable, *arguments, "--family", "gaussian"],
            cwd=tmp_path,
            env=os.environ | {"JGLMM_CACHE": str(tmp_path / "cache")},
            capture_output=True,
            text=True,
            check=True,
        )
        kept = {path.name: path.stat().st_ino for path in (tmp_path / "cache").glob("*.program")}
        return json.loads(done.stdout), kept, set(done.stderr.split())

    (_, before, _), (result, after, imported) = run("first.csv"), run("second.csv")
    assert before == after != {}
    assert (result["n_rows"], result["converged"]) == (530, True)
    assert result["coef"]["x"] == pytest.approx(1, abs=0.15)
    assert not imported & {"pandas", "formulaic", "matplotlib", "optax", "scipy.stats"}


def scaled(x, by):
    return by * jax.numpy.cumsum(x)


def test_kept_programs_are_told_apart_and_replaced_if_damaged(tmp_path):
    def run(size, by):
        return programs.run(scaled, {"x": np.ones(size)}, by=by).tolist()

    run(2, 3)  # JAX's own cache, if there is one, now holds this program
    with programs.kept_in(tmp_path):
        for _ in range(2):
            assert (run(2, 3), run(2, 5), run(1, 3)) == ([3, 6], [5, 10], [3])
        kept = list(tmp_path.glob("*.program"))
        assert len(kept) == 3
        for path in kept:
            path.write_bytes(path.read_bytes()[:200])
        assert run(2, 3) == [3, 6]
