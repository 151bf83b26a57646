"""Check TOML values against a dataclass's fields, with errors that say where and what."""

import dataclasses
import math
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from jglmm.studies.study import StudyError
from jglmm.tables.errors import suggestion

_WORDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def require(holds: object, message: str) -> None:
    if not holds:
        raise StudyError(message)


def require_known(
    names: Iterable[Any], known: Iterable[str], where: str, what: str = "key"
) -> None:
    """Raise for the first unknown name, suggesting the nearest known one."""
    known = list(known)
    for name in names:
        if name not in known:
            raise StudyError(f"unknown {what} {name!r} in {where}; {suggestion(str(name), known)}")


def build(kind: Any, table: Mapping[str, Any], where: str) -> Any:
    """Make the dataclass `kind` from a table."""
    hints = typing.get_type_hints(kind)
    fields = dataclasses.fields(kind)
    require_known(table, (field.name for field in fields), where)
    for field in fields:
        optional = field.default is not field.default_factory  # else both are MISSING
        require(optional or field.name in table, f"{where} needs {field.name!r}")
    values = {key: convert(value, hints[key], f"{key} in {where}") for key, value in table.items()}
    try:
        return kind(**values)
    except ValueError as error:
        raise StudyError(f"{where}: {error}") from None


def convert(value: Any, hint: Any, where: str) -> Any:
    """Return `value` as the annotated type. TOML has no None, so `X | None` means X."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return value
    if origin in (types.UnionType, typing.Union):
        return convert(value, parts[0], where)
    if origin is Literal:
        require_known([value], parts, where, "value")
        return value
    if origin is tuple:
        require(isinstance(value, list), f"{where} must be a list, not {value!r}")
        require(... in parts or len(value) == len(parts), f"{where} needs {len(parts)} values")
        return tuple(convert(item, parts[0], where) for item in value)
    if origin is Mapping or dataclasses.is_dataclass(hint):
        require(isinstance(value, dict), f"{where} must be a table, not {value!r}")
        if origin is None:
            return build(hint, value, where)
        return {key: convert(item, parts[1], f"{key} of {where}") for key, item in value.items()}
    fits = type(value) in (int, float) and math.isfinite(value)
    fits = fits if hint is float else type(value) is hint
    require(fits, f"{where} must be {_WORDS[hint]}, not {value!r}")
    return hint(value)
