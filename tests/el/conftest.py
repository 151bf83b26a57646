import jax
import pytest


@pytest.fixture(scope="module", autouse=True)
def quick_compiling():
    """These programs are many and their data small, so optimising them costs more than it saves."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
