"""The compiled simulator and method of a cell, for one batch size and the current device.

They are separate programs, so designs of one shape share the method's, the costlier to compile.
"""

import functools
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import psutil
from jax import Array

from jglmm.numerics import compiler
from jglmm.studies.identity import describe, digest
from jglmm.studies.study import Cell, Simulator, StudyError, stream

RESERVED = ("replicate", "failed", "seconds")  # columns that the runner adds

Columns = dict[str, np.ndarray]


def device() -> Any:
    """The device that this thread computes on."""
    return next(iter(jax.device_put(0).devices()))


def memory() -> int:
    """The bytes that the current device has."""
    stats = device().memory_stats()
    return stats["bytes_limit"] if stats else psutil.virtual_memory().total


def _simulate(design: Simulator, root: Array, index: Array) -> tuple[Any, Array]:
    key = jax.random.fold_in(jax.random.wrap_key_data(root, impl="threefry2x32"), index)
    for_data, for_method = jax.random.split(key)
    return design(for_data), for_method


def _estimate(method: Callable[..., Any], data: Any, key: Array) -> dict[str, Array]:
    outcome = method(data, key)
    if not isinstance(outcome, Mapping):
        raise StudyError(f"a method must return a dict of arrays, not {type(outcome).__name__}")
    return {name: jax.numpy.asarray(value) for name, value in outcome.items()}


class _Program:
    """`step(function, *inputs)`, compiled once however many threads ask for it."""

    def __init__(self, step: Any, function: Any, batched: bool, tree: Any, leaves: Any) -> None:
        bound = functools.partial(step, function)
        self._jitted = jax.jit(jax.vmap(bound) if batched else bound)
        self._inputs = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*leaf) for leaf in leaves])
        self._lock = threading.Lock()
        self.run: Any = None

    def ready(self) -> "_Program":
        with self._lock:
            if self.run is None:
                started = time.perf_counter()
                options = compiler.compiler_options(compiler.USUAL_LEVEL)
                compiled = self._jitted.lower(*self._inputs).compile(options)
                self.seconds = time.perf_counter() - started
                use: Any = compiled.memory_analysis()
                self.bytes = max(use.temp_size_in_bytes + use.output_size_in_bytes, 1)
                self.run = compiled
        return self


@functools.lru_cache(maxsize=64)
def _cached(_version: str, _device: Any, *definition: Any) -> _Program:
    return _Program(*definition)


_cache_lock = threading.Lock()


def _program(step: Any, function: Any, version: str, batched: bool, inputs: Any) -> _Program:
    leaves, tree = jax.tree.flatten(inputs)
    shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    with _cache_lock:
        program = _cached(version, device(), step, function, batched, tree, shapes)
    return program.ready()


def _inputs(root: int, indices: Any) -> tuple[np.ndarray, np.ndarray]:
    words = np.array(divmod(root, 2**32), np.uint32)
    return np.tile(words, (*np.shape(indices), 1)), np.asarray(indices, np.uint32)


def draw(design: Simulator, index: int, seed: int = 0) -> Any:
    """Return the data that replicate `index` of `design` has in any study with this seed."""
    with jax.enable_x64(True):
        inputs = _inputs(stream(seed, design), index)
        return _program(_simulate, design, digest(describe(design)), False, inputs).run(*inputs)[0]


class Pipeline:
    """Indices to outcomes, `batch` at a time. A batch of one runs without `vmap`."""

    def __init__(self, cell: Cell, batch: int) -> None:
        self._root, self._batched = cell.stream, batch > 1
        inputs = self._inputs(np.zeros(batch))
        simulate = _program(_simulate, cell.design, cell.versions[0], self._batched, inputs)
        data = simulate.run.out_info
        estimate = _program(_estimate, cell.method, cell.versions[1], self._batched, data)
        self._simulate, self._estimate = simulate.run, estimate.run
        self.compile_seconds = simulate.seconds + estimate.seconds
        self.bytes = simulate.bytes + estimate.bytes
        if self.bytes > memory():
            raise StudyError(
                f"{' with '.join(cell.names)}: a batch of {batch} needs {self.bytes / 1e9:.1f} GB"
                f" and the device has {memory() / 1e9:.1f} GB; use a smaller batch or design"
            )
        outputs = estimate.run.out_info
        _check(cell, {name: value.shape[self._batched :] for name, value in outputs.items()})

    def _inputs(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _inputs(self._root, indices if self._batched else indices[0])

    def __call__(self, indices: np.ndarray) -> Columns:
        outcome = self._estimate(*self._simulate(*self._inputs(indices)))
        return {
            name: np.asarray(value) if self._batched else np.asarray(value)[None]
            for name, value in outcome.items()
        }


def _check(cell: Cell, shapes: Mapping[str, tuple[int, ...]]) -> None:
    truth = cell.design.truth
    wanted = dict.fromkeys(("estimate", "lower", "upper"), truth.vector.shape) | {"status": ()}
    wanted |= {part: np.shape(getattr(truth, part)) for part in ("fixed", "random")}
    for name, shape in shapes.items():
        if name in RESERVED:
            raise StudyError(f"method {cell.names[1]!r} returns {name!r}, a reserved name")
        if shape != wanted.get(name, shape):
            raise StudyError(
                f"method {cell.names[1]!r} returns {name!r} of shape {shape}, but the truth of"
                f" design {cell.names[0]!r} calls for {wanted[name]}"
            )
