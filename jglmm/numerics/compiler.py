"""XLA options that trade the speed of a program for the time taken to compile it.

On a CPU, a selection compiles in about half the time at level 1 and runs about as fast. At level 0
it compiles in a quarter of the time and runs 7 times slower. Other devices keep their defaults.
"""

import gc
from typing import Any

import jax

USUAL_LEVEL = 1


def compiler_options(level: int | None) -> dict[str, Any]:
    """For `jax.jit(..., compiler_options=)`. None is XLA's default."""
    return {} if level is None or jax.default_backend() != "cpu" else cpu_options(level)


def trace_quickly() -> None:
    """For a process of our own: a quarter of a first call goes on garbage and source locations."""
    gc.set_threshold(100_000, 50, 100)
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_include_full_tracebacks_in_locations", False)


def cpu_options(level: int) -> dict[str, Any]:
    options: dict[str, Any] = {"xla_backend_optimization_level": level}
    if jax.__version_info__ < (0, 11):  # an option that XLA does not know is an error
        options["xla_cpu_use_fusion_emitters"] = False
    return options
