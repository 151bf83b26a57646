"""The table layer's one way into the array layer: compiled, in float64, NumPy in and out.

Sizes are padded so that similar tables share a program. The command line also keeps programs on
disk, since tracing one again would take longer than the rest of its work.
"""

import hashlib
import os
import pickle
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jglmm.families import Family
from jglmm.numerics import compiler
from jglmm.numerics.buckets import bucket
from jglmm.penalties import Penalty
from jglmm.tables.errors import InputError

_SMALL, _LARGE = 300_000, 20_000_000  # numbers in the largest array
_MOST_KEPT = 100  # programs on disk, of a few megabytes each

_folder: Path | None = None
_sizes: dict[str, list[int]] = {}


def run(function: Callable[..., Any], arrays: dict[str, Any], **static: Any) -> Any:
    """Return `function(**arrays, **static)`. What it refuses while tracing is an InputError."""
    options = tuple(sorted(static.items())), _level(arrays)
    with jax.enable_x64(True):
        try:
            if _folder is not None and (name := _program_name(function, arrays, static)):
                program = _kept(_folder / f"{name}.program", _jit(function, *options), arrays)
            else:
                program = _jit_once(function, *options)
            return jax.tree.map(np.asarray, program(**arrays))
        except ValueError as error:
            raise InputError(str(error).splitlines()[0]) from error


def _level(arrays: dict[str, Any]) -> int | None:
    """How hard to optimise. A command runs its program once, so on small data hardly at all."""
    size = max((np.size(leaf) for leaf in jax.tree.leaves(arrays)), default=0)
    if size > _LARGE:
        return None
    return 0 if _folder is not None and size <= _SMALL else compiler.USUAL_LEVEL


def _jit(
    function: Callable[..., Any], static: tuple[tuple[str, Any], ...], level: int | None
) -> Any:
    options = compiler.compiler_options(level)
    return jax.jit(partial(function, **dict(static)), compiler_options=options)


_jit_once = lru_cache(maxsize=128)(_jit)


def seed_key(seed: int) -> np.ndarray:
    """The data of `jax.random.PRNGKey(seed)`, made without a call to JAX."""
    return np.array(divmod(int(seed) % 2**64, 2**32), np.uint32)


def padded_size(axis: str, size: int, smallest: int) -> int:
    """The first size used so far that fits without much waste, or a new one with room to grow.

    Fixed buckets would put some tables of almost equal size on the two sides of a boundary.
    """
    if size <= smallest:
        return smallest
    if size > 200_000:
        return bucket(size, smallest, 32)
    used = _sizes.setdefault(axis, [])
    record = _folder and _folder / f"{axis}.sizes"
    if record and not used:
        with suppress(OSError, ValueError):
            used += map(int, record.read_text().split())
    for candidate in used:
        if size <= candidate <= 1.4 * size:
            return candidate
    used.append(bucket(int(1.1 * size), smallest, 16))
    if record:
        with suppress(OSError), record.open("a") as file:
            print(used[-1], file=file)
    return used[-1]


@contextmanager
def kept_in(folder: Path | None) -> Iterator[None]:
    """Keep programs in a folder that only this user can write to: loading one runs it."""
    global _folder, _sizes
    before, _folder, _sizes = (_folder, _sizes), folder, {}
    try:
        yield
    finally:
        _folder, _sizes = before


def _kept(path: Path, program: Any, arrays: dict[str, Any]) -> Any:
    from jax.experimental import serialize_executable

    with suppress(OSError, EOFError, pickle.UnpicklingError, jax.errors.JaxRuntimeError):
        code, takes, gives = pickle.loads(path.read_bytes())
        # JAX links LAPACK only when it lowers a call to it, which a stored program skips.
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))
        path.touch()
        return serialize_executable.deserialize_and_load(
            code, takes, gives, None, jax.devices()[:1]
        )
    with _without_jax_cache():
        compiled = program.lower(**arrays).compile()
    with suppress(OSError):
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(pickle.dumps(serialize_executable.serialize(compiled)))
        unfinished.replace(path)
        for old in sorted(path.parent.glob("*.program"), key=os.path.getmtime)[:-_MOST_KEPT]:
            old.unlink()
    return compiled


@contextmanager
def _without_jax_cache() -> Iterator[None]:
    """A program that comes out of JAX's own cache loses its machine code if stored again."""
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    def enable(value: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", value)
        reset_cache()

    before = jax.config.values["jax_enable_compilation_cache"]
    enable(False)
    try:
        yield
    finally:
        enable(before)


def _program_name(function: Any, arrays: dict[str, Any], static: dict[str, Any]) -> str | None:
    """A digest of all that a program depends on, or None if an option has no lasting name."""
    options = {}
    for option, value in sorted(static.items()):
        if isinstance(value, Family):
            value = (value.name, value.link.name)
        elif isinstance(value, Penalty):
            value = value.name
        if not all(isinstance(leaf, str | int | float) for leaf in jax.tree.leaves(value)):
            return None
        options[option] = value
    leaves, structure = jax.tree.flatten(arrays)
    shapes = [(np.shape(leaf), np.result_type(leaf)) for leaf in leaves]
    parts = (function.__module__, function.__qualname__, options, structure, shapes, _environment())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def _environment() -> tuple[Any, ...]:
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(path.read_bytes())
    device = jax.devices()[0]
    machine = (platform.node(), platform.machine(), device.device_kind, os.getenv("XLA_FLAGS"))
    return source.hexdigest(), jax.__version__, device.client.platform_version, machine
