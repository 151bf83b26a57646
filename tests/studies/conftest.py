import jax
import jax.numpy as jnp
import pytest

from jglmm import families, studies


@pytest.fixture(scope="session")
def normal_mean():
    """A study whose answers are known: 25 normal values of mean 2, and the z interval."""

    def simulate(key):
        return 2.0 + jax.random.normal(key, (25,))

    def mean(y, key):
        centre = y.mean(keepdims=True)
        return {"estimate": centre, "lower": centre - 0.392, "upper": centre + 0.392}

    design = studies.Design(simulate, studies.Truth({"mean": 2.0}))
    return studies.Study({"normal": design}, {"mean": mean}, replicates=50, seed=1)


@pytest.fixture(scope="session")
def pooled():
    """A study that selects, and is quick to compile: z tests in a pooled Poisson regression."""

    def z_tests(sample, key):
        x, y = sample.data.x, sample.data.y

        def step(state):
            beta, _ = state
            mu = families.poisson().link.mean(x @ beta)
            change = jnp.linalg.solve((x.T * mu) @ x, x.T @ (y - mu))
            return beta + change, abs(change).max()

        start = jnp.zeros(x.shape[1]).at[0].set(jnp.log(y.mean())), 1.0
        beta, _ = jax.lax.while_loop(lambda state: state[1] > 1e-10, step, start)
        return {"estimate": beta, "fixed": abs(beta) * jnp.sqrt(y.sum()) > 2}

    design = studies.MixedDesign(
        "poisson", 4, {"Intercept": 1, "x1": 0.2}, {"Intercept": 0.3}, subjects=12, visits=(2, 6)
    )
    return studies.Study({"counts": design}, {"pooled": z_tests}, replicates=60, seed=3)


@pytest.fixture(autouse=True)
def quick_compilation():
    """These tests run each program on a few small replicates, so optimising it would not pay."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
