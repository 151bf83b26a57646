"""The array layer needs float64 and leaves switching it on to its caller."""

import jax


def require_float64() -> None:
    """Raise unless JAX computes in float64."""
    if jax.dtypes.canonicalize_dtype(float) != "float64":
        raise RuntimeError('jglmm needs float64: call jax.config.update("jax_enable_x64", True)')
