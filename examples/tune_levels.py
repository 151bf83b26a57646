"""Tune the LASSO's level by gradient descent on held-out loss: python -m examples.tune_levels"""

import jax
import jax.numpy as jnp
import optax

from examples.simulated import counts
from jglmm import families, mixed, penalties


def main():
    data, family = counts(0), families.poisson()
    held_out = jnp.arange(len(data.y)) % 3 == 0

    def loss(log_level):
        training = data._replace(weight=1.0 - held_out)
        fit = mixed.penalised(training, family, jnp.exp(log_level), 0.0, penalty=penalties.lasso())
        eta = data.x @ fit.beta + data.random_part(fit.effects)
        return -jnp.mean(family.log_likelihood(data.response, eta), where=held_out)

    optimiser = optax.adam(0.15)

    @jax.jit
    def step(log_level, state):
        value, gradient = jax.value_and_grad(loss)(log_level)
        update, state = optimiser.update(gradient, state)
        return log_level + update, state, value

    log_level = jnp.log(jnp.float64(5.0))
    state, losses = optimiser.init(log_level), []
    for _ in range(30):
        log_level, state, value = step(log_level, state)
        losses.append(float(value))
    print(f"level 5.00 -> {jnp.exp(log_level):.2f}; loss {losses[0]:.3f} -> {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
