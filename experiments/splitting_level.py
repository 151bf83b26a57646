"""How often sample splitting rejects a null effect, with weak and strongly correlated signals.

python experiments/splitting_level.py [--reps 100]
"""

import argparse
import warnings

import pandas as pd
from benchmark_tools import SCENARIOS, formula, frame

import jglmm
from jglmm import studies

DESIGN = SCENARIOS["poisson-weak"]


def outcome(table: pd.DataFrame, seed: int) -> dict[str, float]:
    model = jglmm.select(formula(DESIGN), table, "poisson")
    tests = model.sample_splitting(seed=seed).set_index("term")
    truth = pd.Series(dict(DESIGN.beta))
    slopes = len(truth) - 1
    true = truth.reindex(tests.index, fill_value=0.0)
    rejected = tests.p_value <= 0.05
    wald = [name for name, (low, high) in model.confint().items() if low * high > 0]
    return {
        "splitting rejects any null effect": rejected[true == 0].any(),
        "splitting rejects a given null effect": rejected[true == 0].sum() / (DESIGN.p - slopes),
        "Wald tests of the refit reject any null effect": bool(set(wald) - set(truth.index)),
        "splitting's intervals all cover": true.between(tests.lower, tests.upper).all(),
        "splitting rejects a given true effect": rejected[true != 0].drop("Intercept").sum()
        / slopes,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=100)
    warnings.simplefilter("ignore", jglmm.JglmmWarning)
    runs = [
        outcome(frame(studies.draw(DESIGN, r).data), r) for r in range(parser.parse_args().reps)
    ]
    print(pd.DataFrame(runs).mean().to_string(float_format="{:.4f}".format))
