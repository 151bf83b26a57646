import numpy as np
import pytest

from jglmm import mixed


@pytest.fixture(scope="session")
def counts():
    """Counts on 30 subjects in no order: intercept, x1 and x2 fixed; intercept and x1 random."""

    def draw(seed, p=6, q=3, subjects=30, rows=240):
        rng = np.random.default_rng(seed)
        subject = rng.permutation(
            np.r_[np.arange(subjects), rng.integers(0, subjects, rows - subjects)]
        )
        x = np.column_stack([np.ones(rows), rng.standard_normal((rows, p - 1))])
        b = rng.standard_normal((subjects, 2)) * [0.6, 0.5]
        offset = 0.2 * rng.standard_normal(rows)
        eta = offset + x[:, :3] @ [0.8, 0.5, -0.4] + (x[:, :2] * b[subject]).sum(1)
        return mixed.make_data(rng.poisson(np.exp(eta)), x, x[:, :q], subject, offset=offset)

    return draw
