"""How often sample splitting rejects a null effect, with weak and strongly correlated signals.

python experiments/splitting_level.py [--reps 100]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import jglmm

SUBJECTS, COLUMNS, SLOPES, NEIGHBOURS = 80, 100, 19, 0.8
BETA = {0: 0.5, 1: 0.3, 2: -0.25, 5: 0.15, 8: -0.15}  # by column; 0 is the intercept
SD = {0: 0.5, 1: 0.25, 5: 0.2}
NAMES = ["Intercept", *(f"x{j}" for j in range(1, COLUMNS + 1))]


def draw(rng: np.random.Generator) -> pd.DataFrame:
    subject = np.repeat(np.arange(SUBJECTS), rng.integers(5, 13, SUBJECTS))
    lags = abs(np.subtract.outer(np.arange(COLUMNS), np.arange(COLUMNS)))
    x = rng.multivariate_normal(
        np.zeros(COLUMNS), NEIGHBOURS**lags, len(subject), method="cholesky"
    )
    x = np.column_stack([np.ones(len(x)), x])
    cov = (0.3 + 0.7 * np.eye(len(SD))) * np.outer(list(SD.values()), list(SD.values()))
    effects = rng.multivariate_normal(np.zeros(len(SD)), cov, SUBJECTS)[subject]
    eta = x[:, list(BETA)] @ list(BETA.values()) + (x[:, list(SD)] * effects).sum(1)
    return pd.DataFrame(x[:, 1:], columns=NAMES[1:]).assign(id=subject, y=rng.poisson(np.exp(eta)))


def outcome(table: pd.DataFrame, seed: int) -> dict[str, float]:
    model = jglmm.select(f"y ~ . + ({' + '.join(NAMES[1 : SLOPES + 1])} | id)", table, "poisson")
    tests = model.sample_splitting(seed=seed).set_index("term")
    truth = pd.Series({NAMES[j]: value for j, value in BETA.items()})
    true = truth.reindex(tests.index, fill_value=0.0)
    rejected = tests.p_value <= 0.05
    wald = [name for name, (low, high) in model.confint().items() if low * high > 0]
    return {
        "splitting rejects any null effect": rejected[true == 0].any(),
        "splitting rejects a given null effect": rejected[true == 0].sum() / (COLUMNS - 4),
        "Wald tests of the refit reject any null effect": bool(set(wald) - set(truth.index)),
        "splitting's intervals all cover": true.between(tests.lower, tests.upper).all(),
        "splitting rejects a given true effect": rejected[true != 0].drop("Intercept").sum() / 4,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=100)
    warnings.simplefilter("ignore", jglmm.JglmmWarning)
    runs = [outcome(draw(np.random.default_rng(r)), r) for r in range(parser.parse_args().reps)]
    print(pd.DataFrame(runs).mean().to_string(float_format="{:.4f}".format))
