"""Train a small network through a mixed-model fit: python -m examples.feature_map

The network turns a covariate into a feature. The loss is that of the fit on other subjects.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from examples.simulated import counts
from jglmm import families, mixed


def curve(x):
    return 0.8 * np.cos(2 * x)


def feature(network, x):
    return jnp.tanh(x[:, None] * network["slopes"] + network["shifts"]) @ network["weights"]


def main():
    training, other = (counts(seed, columns=4, curve=curve) for seed in (0, 1))
    family = families.poisson()

    def columns(network, data):
        return data.x.at[:, 1].set(feature(network, data.x[:, 1]))

    def loss(network):
        fit = mixed.fit(training._replace(x=columns(network, training)), family)
        eta = (
            columns(network, other) @ fit.beta + fit.random_cov[0, 0] / 2
        )  # the mean over subjects
        return -jnp.mean(family.log_likelihood(other.response, eta))

    optimiser = optax.adam(0.05)

    @jax.jit
    def step(network, state):
        updates, state = optimiser.update(jax.grad(loss)(network), state)
        return optax.apply_updates(network, updates), state

    def agreement(network):
        x = np.asarray(other.x[:, 1])
        return abs(np.corrcoef(feature(network, x), curve(x))[0, 1])

    draws = np.random.default_rng(0).standard_normal((3, 6))
    network = dict(zip(("slopes", "shifts", "weights"), draws, strict=True))
    state, before = optimiser.init(network), agreement(network)
    for _ in range(150):
        network, state = step(network, state)
    print(f"correlation with the true curve: {before:.2f} -> {agreement(network):.2f}")
    return before, agreement(network)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
