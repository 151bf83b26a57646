"""The one derivative rule: differentiate the equations that a solution satisfies.

Every estimator follows the same three lines, so no loop is ever differentiated:

    solution, status = iterate(stop_gradient(inputs))
    inputs = mask_failed(inputs, succeeded(status))
    solution = implicit(residual, solution, inputs)
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.flatten_util import ravel_pytree

T = TypeVar("T")
Residual = Callable[[Any, Any], Any]
LinearSolve = Callable[[Any, Any, Any], Any]


def mask_failed(inputs: T, ok: Array) -> T:
    """Return `inputs` unchanged, with derivative zero unless `ok`.

    Whatever is computed from the result passes no NaN back to a parameter that replicates share.
    """

    def masked(leaf: Any) -> Any:
        if jnp.result_type(leaf).kind != "f":
            return leaf
        return jnp.where(ok, leaf, jax.lax.stop_gradient(leaf))

    return jax.tree.map(masked, inputs)


def implicit(residual: Residual, solution: T, inputs: Any, solve: LinearSolve | None = None) -> T:
    """Return `solution`, with the derivative that `residual(solution, inputs) = 0` implies.

        d solution = -J^-1 (d residual / d inputs) d inputs,   J = d residual / d solution

    It costs nothing unless differentiated, and holds to any order in either mode.

    Args:
        residual: has the structure of `solution`. It must take every traced value through
            `inputs`, not by closure. Give a coordinate that is held fixed the residual
            `solution - constant`.
        solve: `solve(solution, inputs, vector)` returns J^-1 vector, for a J with structure.
            By default J is formed densely.
    """
    solve = solve or partial(_dense_solve, residual)
    return _implicit(residual, solve, jax.lax.stop_gradient(solution), inputs)


def _dense_solve(residual: Residual, solution: Any, inputs: Any, vector: Any) -> Any:
    flat, unravel = ravel_pytree(solution)
    jacobian = jax.jacfwd(lambda at: ravel_pytree(residual(unravel(at), inputs))[0])(flat)
    return unravel(jnp.linalg.solve(jacobian, ravel_pytree(vector)[0]))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _implicit(residual: Residual, solve: LinearSolve, solution: Any, inputs: Any) -> Any:
    return solution


@partial(_implicit.defjvp, symbolic_zeros=True)
def _implicit_jvp(
    residual: Residual, solve: LinearSolve, primals: Any, tangents: Any
) -> tuple[Any, Any]:
    solution, inputs = primals
    solution = _implicit(residual, solve, solution, inputs)
    leaves, structure = jax.tree.flatten(inputs)
    moving = {
        i: dot
        for i, dot in enumerate(jax.tree.leaves(tangents[1]))
        if not isinstance(dot, SymbolicZero)
    }

    def moved(values: dict[int, Array]) -> Any:
        merged = [values.get(i, leaf) for i, leaf in enumerate(leaves)]
        return residual(solution, jax.tree.unflatten(structure, merged))

    _, change = jax.jvp(moved, ({i: leaves[i] for i in moving},), (moving,))
    return solution, jax.tree.map(jnp.negative, solve(solution, inputs, change))
