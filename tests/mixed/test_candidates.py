"""Standardising the columns, whole or a block of rows at a time."""

import jax
import numpy as np
import pytest

from jglmm import families, mixed
from jglmm.mixed import candidates
from jglmm.mixed import data as data_module


@pytest.mark.parametrize("many_rows", [data_module.MANY_ROWS, 100])
def test_columns_are_standardised_and_slopes_find_their_parents(counts, many_rows, monkeypatch):
    monkeypatch.setattr(data_module, "MANY_ROWS", many_rows)
    rng, data = np.random.default_rng(0), counts(0, rows=245)
    x = np.asarray(data.x) * [1, 2, 3, 4, 5, 6] + [0, 50, 0, -7, 0, 0]
    z = np.column_stack([x[:, [0, 4, 1]], rng.standard_normal(245)])
    data = data._replace(x=x, z=z, weight=rng.random(245), subject_weight=rng.random(30))
    prepare = candidates.prepare.__wrapped__
    c = jax.jit(lambda data: prepare(data, families.poisson(), mixed.Terms()))(data)

    weight = data.weight * data.subject_weight[np.asarray(data.subject)]
    scaled = np.asarray(c.x.apply(x))[:, 1:]
    np.testing.assert_allclose(np.average(scaled, 0, weight), 0, atol=1e-12)
    np.testing.assert_allclose(np.average(scaled**2, 0, weight), 1)
    rows = np.asarray(data.subject) == 7
    np.testing.assert_allclose(c.means[7], np.average(x[rows], 0, data.weight[rows]))
    np.testing.assert_array_equal(c.terms.parent, [0, 4, 1, -1])
