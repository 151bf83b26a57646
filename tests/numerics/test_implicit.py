import jax
import jax.numpy as jnp
import numpy as np

from jglmm.numerics.buckets import bucket
from jglmm.numerics.implicit import implicit, mask_failed


def root(a, scale):
    solution = jnp.sqrt(jax.lax.stop_gradient(a * scale))
    inputs = mask_failed((a, scale, jnp.int32(2)), jnp.isfinite(solution))
    return implicit(lambda x, i: x ** i[2] - i[0] * i[1], solution, inputs)


def test_first_and_second_derivatives_match_the_closed_form():
    np.testing.assert_allclose(jax.grad(root)(4.0, 1.0), 0.25)
    np.testing.assert_allclose(jax.grad(jax.grad(root))(4.0, 1.0), -1 / 32)
    np.testing.assert_allclose(jax.hessian(jax.jit(root))(4.0, 1.0), -1 / 32)


def test_a_failed_replicate_leaves_a_shared_gradient_finite():
    def total(scale):
        return jnp.nansum(jax.vmap(root, (0, None))(jnp.array([4.0, -1.0, jnp.nan]), scale))

    np.testing.assert_allclose(jax.grad(total)(1.0), 1.0)


def test_buckets_waste_at_most_a_quarter_and_are_few():
    sizes = np.arange(9, 5000)
    rounded = np.array([bucket(int(size)) for size in sizes])
    assert np.all((rounded >= sizes) & (rounded <= 1.25 * sizes))
    assert len(set(rounded)) < 40
