"""Extra moment conditions and empirical likelihood intervals in a mixed model, by simulation.

python experiments/extra_moments.py [--replicates 1000]

Counts on 200 subjects with 5 rows each have a random intercept, two true covariates and three of
noise. The extra moment is the population mean of y: the true one, or one 20% too large.
"""

import argparse

import jax
import numpy as np
from scipy.special import expit

from jglmm import families, mixed

BETA, SD, SUBJECTS, VISITS = np.array([0.5, 0.3, -0.2, 0, 0, 0]), 0.5, 200, 5
MEAN = np.exp(BETA[0] + (BETA[1:] @ BETA[1:] + SD**2) / 2)
CUT = 3.841  # chi-square(1) at 5%


def draw(seed):
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(SUBJECTS), VISITS)
    x = np.column_stack([np.ones(len(subject)), rng.standard_normal((len(subject), 5))])
    y = rng.poisson(np.exp(x @ BETA + rng.normal(0, SD, SUBJECTS)[subject]))
    seen = rng.random(len(y)) < expit(1.6 + x[:, 3] - 0.4 * y)
    missing = mixed.Missing(seen, x[:, [0, 3]], ~seen & (rng.random(len(y)) < 0.2))
    return mixed.make_data(y, x, x[:, :2], subject), missing


def true_model(data, **options):
    data = data._replace(x=data.x[:, :3], z=data.z[:, :1])
    return mixed.fit(data, families.poisson(), el_level=0.95, **options)


def selected(data, **options):
    return mixed.select(data, families.poisson(), capacity=mixed.Capacity(8, 2), **options).fit


ROWS = {
    "fit": lambda data, missing: true_model(data),
    "fit, true mean": lambda data, missing: true_model(data, moments=mixed.known_mean(MEAN)),
    "fit, false mean": lambda data, missing: true_model(data, moments=mixed.known_mean(1.2 * MEAN)),
    "select, true mean": lambda data, missing: selected(data, moments=mixed.known_mean(MEAN)),
    "fit, missing": lambda data, missing: true_model(data, missing=missing),
    "fit, missing, true mean": lambda data, missing: true_model(
        data, missing=missing, moments=mixed.known_mean(MEAN)
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    replicates = parser.parse_args().replicates
    jax.config.update("jax_enable_x64", True)
    draws = [draw(seed) for seed in range(replicates)]
    print(
        "| Estimator | Intercept's RMSE | Wald coverage | EL coverage | Moment rejected | Failed |"
    )
    print("|---|---|---|---|---|---|")
    for name, estimator in ROWS.items():
        fits = jax.tree.map(lambda *leaves: np.stack(leaves), *(estimator(*one) for one in draws))
        error, ends, test = fits.beta[:, :3] - BETA[:3], fits.el_interval, fits.moment_statistic
        cells = [
            f"{np.sqrt(np.mean(error[:, 0] ** 2)):.4f}",
            f"{np.mean(abs(error) < 1.96 * fits.se[:, :3]):.1%}",
            ""
            if ends is None
            else f"{np.mean((ends[..., 0] < BETA[:3]) & (BETA[:3] < ends[..., 1])):.1%}",
            "" if test is None else f"{np.mean(test > CUT):.1%}",
            str(np.sum(fits.status > 1)),
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
