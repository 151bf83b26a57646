"""Derivatives of the mixed-model estimators against central differences, alone and under vmap.

python experiments/derivatives.py [--all] [CASE ...]

By default every family and every penalty appears at least once; --all runs every pair.
"""

import argparse
import itertools
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

from jglmm import families, mixed, penalties
from jglmm.numerics.compiler import compiler_options

FAMILIES = ("binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian", "gaussian")
PENALTIES = ("scad", "lasso", "mcp", "adaptive_lasso")
INPUTS = ("x", "z", "y", "weight", "subject_weight", "offset", "level", "tilt", "known mean")
SUBJECTS, VISITS, STEP = 40, 8, 1e-4


@cache
def sample(family):
    """Data with a random intercept and slope; which rows would be missing; and directions."""
    rng, rows = np.random.default_rng(1), SUBJECTS * VISITS
    subject = np.repeat(np.arange(SUBJECTS), VISITS)
    x = np.column_stack([np.ones(rows), rng.standard_normal((rows, 4))])
    size = 2.5 if family == "binomial" else 1.0
    b = size * rng.standard_normal((SUBJECTS, 2)) * [0.5, 0.4]
    eta = size * x @ [0.3, 0.5, -0.3, 0.15, 0] + (x[:, :2] * b[subject]).sum(1)
    mu = np.exp(eta)
    y = {
        "binomial": lambda: rng.binomial(1, expit(eta)),
        "poisson": lambda: rng.poisson(mu),
        "negative_binomial": lambda: rng.poisson(rng.gamma(3, mu / 3)),
        "gamma": lambda: rng.gamma(3, mu / 3),
        "inverse_gaussian": lambda: rng.wald(mu, 5),
        "gaussian": lambda: rng.normal(eta, 0.7),
    }[family]()
    data = mixed.make_data(y, x, x[:, :2], subject)
    seen = rng.random(rows) < expit(1.6 + x[:, 3] - 0.3 * y)
    directions = {
        "x": rng.standard_normal(x.shape) * [0, 1, 1, 1, 1],
        "z": rng.standard_normal((rows, 2)) * [0, 1],
        "y": y * rng.random(rows) if family != "binomial" else (0.5 - y) * rng.random(rows),
        "weight": rng.standard_normal(rows),
        "subject_weight": rng.standard_normal(SUBJECTS),
        "offset": rng.standard_normal(rows),
    }
    return data, seen, ~seen & (rng.random(rows) < 0.3), directions


def output(estimator, family, penalty, shift):
    """One number made of an estimator's results, with each input moved by its entry of `shift`."""
    data, seen, follow_up, directions = sample(family)
    by = dict(zip(INPUTS, shift, strict=True))
    data = data._replace(**{k: getattr(data, k) + by[k] * v for k, v in directions.items()})
    law, extra = families.get(family), {}
    if "tilt" in estimator:
        extra["missing"] = mixed.Missing(seen, data.x[:, [0, 3]], tilt=by["tilt"] - 0.3)
    if "follow-up" in estimator:
        extra["missing"] = mixed.Missing(seen, data.x[:, [0, 3]], follow_up)
    if "moments" in estimator:
        extra["moments"] = mixed.known_mean(1.05 * sample(family)[0].y.mean() + by["known mean"])
    if estimator.startswith("penalised"):
        level, kind = 2.0 + by["level"], penalties.get(penalty)
        result = mixed.penalised(data, law, level, 1.0, penalty=kind, tolerance=1e-11, **extra)
    elif estimator.startswith("select"):
        result = mixed.select(data, law, mixed.Terms(parent=np.arange(2)), **extra).fit
    else:
        method = estimator.split()[0]
        result = mixed.fit(data, law, method=method, nodes=5, **extra)
    value = result.beta @ jnp.cos(jnp.arange(len(result.beta))) + result.random_cov.sum()
    value += result.dispersion + result.effects[0].sum()
    return value + (result.se.sum() if "se" in estimator.split() else 0), result.status


def worst_error(estimator, family, penalty=None, alone=True, **jit_options):
    """The largest relative gap between a gradient's entries and central differences."""
    function = jax.value_and_grad(partial(output, estimator, family, penalty), has_aux=True)
    sample(family)
    steps = STEP * np.eye(len(INPUTS))
    points = np.vstack([0 * steps[0], steps, -steps])
    (values, status), gradients = jax.jit(jax.vmap(function), **jit_options)(points)
    if np.any(np.asarray(status) > 1):
        raise RuntimeError(f"a fit failed: {status}")
    differences = np.subtract(*np.reshape(values[1:], (2, -1))) / (2 * STEP)
    found = [gradients[0], *([jax.jit(function, **jit_options)(points[0])[1]] if alone else [])]
    floor = 0.1 * np.abs(differences).max()  # so that an entry near zero is not divided by
    return float(
        np.max(np.abs(np.array(found) - differences) / np.maximum(abs(differences), floor))
    )


def cases(every_pair):
    pairs = (
        itertools.product(FAMILIES, PENALTIES)
        if every_pair
        else zip(FAMILIES, itertools.cycle(PENALTIES), strict=False)
    )
    return [
        *(("penalised", *pair) for pair in pairs),
        *(("laplace", family) for family in FAMILIES),
        ("laplace se", "poisson"),
        ("agq", "binomial"),
        ("pql", "gamma"),
        ("select", "poisson"),
        ("laplace tilt", "poisson"),
        ("laplace tilt", "gamma"),
        ("laplace follow-up moments", "binomial"),
        ("penalised tilt moments", "gaussian", "scad"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="run the cases that hold any of these words")
    parser.add_argument("--all", action="store_true")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| Case | Largest relative error |\n|---|---|")
    for case in cases(arguments.all):
        if not arguments.cases or any(word in " ".join(case) for word in arguments.cases):
            error = worst_error(*case, compiler_options=compiler_options(0))
            print(f"| {', '.join(case)} | {error:.0e} |", flush=True)


if __name__ == "__main__":
    main()
