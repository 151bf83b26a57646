"""Implicit derivatives; experiments/derivatives.py runs every family and penalty."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.derivatives import sample, worst_error
from jglmm import families, mixed


@pytest.mark.parametrize(
    "case", [("penalised", "negative_binomial", "scad"), ("laplace tilt", "binomial")], ids=str
)
def test_gradients_under_vmap_match_central_differences(case):
    assert worst_error(*case, alone=False) < 1e-5


def test_a_failed_replicate_can_be_masked_out_of_a_shared_gradient():
    data = sample("poisson")[0]
    responses = jnp.stack([data.y, data.y.at[0].set(jnp.nan)])

    def total(offset):
        fits = jax.vmap(lambda y: mixed.fit(data._replace(y=y, offset=offset), families.poisson()))(
            responses
        )
        return jnp.sum(jnp.where(fits.status == 0, fits.beta[:, 0], 0.0))

    # Raising every offset by one lowers the intercept by one.
    np.testing.assert_allclose(jax.jit(jax.grad(total))(data.offset).sum(), -1, atol=1e-6)
