"""Designs and methods as plain data, so that two runs can tell whether they are the same study."""

import dataclasses
import functools
import hashlib
import inspect
import json
from collections.abc import Mapping
from types import CodeType
from typing import Any

import jax
import numpy as np


def digest(plain: Any) -> str:
    """Sixteen hexadecimal digits that depend on the content alone."""
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]


def describe(thing: Any, code: bool = True, _open: tuple[int, ...] = ()) -> Any:
    """Return `thing` as JSON data, leaving out a dataclass's fields that are at their defaults.

    With `code`, a function stands for its bytecode and the values that it reads, followed
    through the functions of its own module. Without, it stands for its name.
    """
    if thing is None or isinstance(thing, bool | int | str):
        return thing
    if isinstance(thing, float):
        return float(thing) if np.isfinite(thing) else str(thing)
    if id(thing) in _open:
        return "itself"
    inner = functools.partial(describe, code=code, _open=(*_open, id(thing)))
    if isinstance(thing, np.ndarray | np.generic | jax.Array):
        return _array(thing)
    if isinstance(thing, Mapping):
        return {str(name): inner(value) for name, value in thing.items()}
    if isinstance(thing, list | tuple):
        return [inner(value) for value in thing]
    if isinstance(thing, set | frozenset):
        return sorted(map(inner, thing), key=repr)
    if isinstance(thing, functools.partial):
        return inner({"function": thing.func, "args": thing.args, "keywords": thing.keywords})
    if isinstance(thing, CodeType):
        return inner([thing.co_code.hex(), thing.co_consts, thing.co_names])
    if inspect.ismethod(thing):
        return inner([thing.__self__, thing.__func__])
    if inspect.ismodule(thing) or inspect.isclass(thing):
        return thing.__name__
    if dataclasses.is_dataclass(thing):
        settings = {
            field.name: value
            for field in dataclasses.fields(thing)
            if (value := inner(getattr(thing, field.name))) != inner(field.default)
        }
        return {"kind": type(thing).__name__, **settings}
    function = inspect.unwrap(thing)
    if inspect.isfunction(function):
        if not code:
            return function.__name__
        body = inner([function.__code__, function.__defaults__, function.__kwdefaults__])
        return {"name": function.__name__, "code": digest([body, inner(_reads(function))])}
    attributes = getattr(thing, "__dict__", {})
    public = {name: value for name, value in attributes.items() if not name.startswith("_")}
    return {"kind": type(thing).__name__, **inner(public)}


def _array(array: Any) -> str:
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    content = hashlib.sha256(np.asarray(array).tobytes()).hexdigest()
    return digest([array.shape, str(array.dtype), content])


def _reads(function: Any) -> dict[str, Any]:
    """The outside values that a function reads, without other modules' functions."""
    names, blocks = set(), [function.__code__]
    while blocks:
        block = blocks.pop()
        names.update(block.co_names)
        blocks += [constant for constant in block.co_consts if isinstance(constant, CodeType)]
    found = {name: function.__globals__[name] for name in names & function.__globals__.keys()}
    own = {
        name: value
        for name, value in found.items()
        if not inspect.isroutine(inspect.unwrap(value)) or value.__module__ == function.__module__
    }
    return own | dict(inspect.getclosurevars(function).nonlocals)
