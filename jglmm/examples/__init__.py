"""A simulated clinic trial, made by `python -m jglmm.examples.clinic`."""

from pathlib import Path
from typing import Any

PATH = Path(__file__).with_name("clinic.csv")
FORMULA = "episodes ~ . + (1 + month + stress + sleep | patient)"


def example() -> Any:
    """The trial as a pandas frame: monthly counts of episodes, and 14 candidate covariates.

    The true fixed effects are those of arm, baseline, month and stress. The intercept and the
    slope of month vary between patients.
    """
    import pandas as pd

    return pd.read_csv(PATH)
