"""Simulate clinic.csv: Poisson counts for 80 patients, at up to nine monthly visits each."""

import numpy as np
import pandas as pd

from jglmm.examples import PATH

PATIENTS = 80


def simulate(seed: int = 0) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    visits = rng.integers(6, 10, PATIENTS)
    patient = np.repeat(np.arange(PATIENTS), visits)
    of_patient = {
        "arm": rng.choice(["control", "treated"], PATIENTS),
        "site": rng.choice(["east", "north", "south"], PATIENTS),
        "age": rng.integers(20, 70, PATIENTS),
        "baseline": rng.normal(size=PATIENTS).round(2),
    }
    of_visit = ["stress", "sleep", *(f"marker{j}" for j in range(1, 8))]
    table = pd.DataFrame(
        {
            "patient": [f"P{i + 1:02}" for i in patient],
            **{name: values[patient] for name, values in of_patient.items()},
            "month": np.concatenate([np.arange(count) for count in visits]),
            **{name: rng.normal(size=len(patient)).round(2) for name in of_visit},
        }
    )
    intercept, slope = rng.normal(0, [0.4, 0.12], (PATIENTS, 2))[patient].T
    eta = 1.8 + intercept + (slope - 0.08) * table.month
    eta += -0.6 * (table.arm == "treated") + 0.4 * table.baseline + 0.2 * table.stress
    table.insert(1, "episodes", rng.poisson(np.exp(eta)))
    return table


if __name__ == "__main__":
    simulate().to_csv(PATH, index=False, lineterminator="\n")
