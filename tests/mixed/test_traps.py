"""Tuned selection on the cases where a plain loop goes wrong."""

import numpy as np
import pytest

from experiments.traps import CASES


@pytest.mark.parametrize("name", CASES)
def test_it_does_as_well_as_the_known_repair(name):
    case, replicates = CASES[name], 4 if name == "many" else 30
    sampling_error = np.sqrt(case.floor * (1 - case.floor) / replicates)
    assert case.share(replicates) >= case.floor - 2 * sampling_error
