"""Compare `jglmm.fit` with fits of real data by lme4, glmmTMB and MASS.

    python experiments/reference_fits.py FOLDER [MODEL ...]

FOLDER holds glmm.json and the data sets that it names. Left out are the fits that it does not
trust, REML fits, and lme4's Laplace fits where expected and observed information differ.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import jglmm

TOLERANCES = {"beta": 0.005, "se": 0.005, "D": 1e-3, "dispersion": 1e-3, "loglik": 1e-3}
CANONICAL = {("binomial", "logit"), ("poisson", "log")}


def with_known_dispersion(alpha: float):
    """The negative binomial family at this alpha, which MASS then multiplies by a free scale."""
    base = jglmm.families.negative_binomial()
    return base._replace(
        name="known_negative_binomial",
        kernel=lambda response, eta, _: base.kernel(response, eta, alpha),
        score=lambda response, eta, _: base.score(response, eta, alpha),
        weight=lambda response, eta, _: base.weight(response, eta, alpha),
        variance=lambda mu, _, trials=None: base.variance(mu, alpha),
        dispersion=None,
    )


def options_for(model: dict, name: str) -> dict | None:
    """The arguments of `jglmm.fit` that correspond to a reference fit, if any do."""
    held = {"dispersion": 1 / model["nb_theta_fixed"]} if model["nb_theta_fixed"] else {}
    if name == "pql_sigma1":
        return {"method": "pql"} | held
    if name == "pql":
        family = {"family": with_known_dispersion(held["dispersion"])} if held else {}
        return {"method": "pql", "dispersion": "estimate"} | family
    if name == "glmer_agq25":
        return {"method": "agq", "nodes": 25} | held
    observed = name == "glmer_laplace" and (model["family"], model["link"]) in CANONICAL
    return held if observed or name in ("glmmTMB", "glmmTMB_ml", "lmer_ml") else None


def errors(ours, model: dict, theirs: dict) -> dict[str, float]:
    """beta in standard errors, the log-likelihood as it is, and the others relative."""
    names = [name.replace("[T.", "").replace("]", "") for name in ours.selected_fixed]
    assert names == [name.replace("(Intercept)", "Intercept") for name in model["beta_names"]]
    beta, se, cov = (np.array(theirs[key], float) for key in ("beta", "se", "D"))
    sd = np.sqrt(np.maximum(np.diag(np.atleast_2d(cov)), 0.01))  # absolute near a boundary
    found = {
        "beta": np.max(abs(list(ours.coef.values()) - beta) / se),
        "D": np.max(abs(ours.random_cov - cov) / np.outer(sd, sd)),
    }
    if theirs["se_trusted"]:
        found["se"] = np.max(abs(list(ours.se.values()) / se - 1))
    if ours.law.dispersion is not None:
        counts = ours.family == "negative_binomial"
        expected = 1 / theirs["nb_theta"] if counts else theirs["dispersion"]
        found["dispersion"] = abs(ours.dispersion / expected - 1)
    if ours.method != "pql":
        found["loglik"] = abs(ours.loglik - theirs["check"]["logLik_full"])
    return found


def compare(folder: Path, wanted: list[str], fits=None) -> Iterator[tuple[str, bool, dict]]:
    """Yield each fit's name, whether jglmm matches it, and the errors."""
    reference = json.loads((folder / "glmm.json").read_text())
    for model in reference["models"]:
        if wanted and model["id"] not in wanted:
            continue
        about = reference["datasets"][model["data"]]
        kinds = {name: pd.CategoricalDtype(v) for name, v in about["factor_levels"].items()}
        table = pd.read_csv(folder / about["file"], dtype=kinds)
        for name, theirs in model["fits"].items():
            options = options_for(model, name)
            if options is not None and theirs["trusted"] and (fits is None or name in fits):
                family = {"family": model["family"], "link": model["link"]}
                ours = jglmm.fit(model["formula"], table, **family | options)
                found = errors(ours, model, theirs)
                close = all(error <= TOLERANCES[key] for key, error in found.items())
                yield f"{model['id']} {name}", close and ours.converged, found


if __name__ == "__main__":
    results = []
    for label, ok, found in compare(Path(sys.argv[1]), sys.argv[2:]):
        figures = "  ".join(f"{key} {error:.1e}" for key, error in found.items())
        print(f"{label:36} {'ok   ' if ok else 'WRONG'} {figures}", flush=True)
        results.append(ok)
    print(f"{sum(results)} of {len(results)} fits match")
    sys.exit(not all(results))
