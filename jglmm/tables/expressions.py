"""Evaluate a formula's variables, such as `x`, `log(x + 1)` or `factor(x)`, on a frame."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from jglmm.tables import limits
from jglmm.tables.errors import InputError, listed, suggestion
from jglmm.tables.frames import Frame
from jglmm.tables.syntax import Node
from jglmm.tables.text import Column, Factor, factor_of_numbers, label, yes_no

Variable = str | Node  # a column's name, or an expression
State = dict[str, dict[str, Any]]  # what transforms learnt from the fitted data, by their text

_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": lambda *summands: reduce(np.add, summands),
    "minus": np.negative,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "not": np.logical_not,
}
_FUNCTIONS = {"I": np.positive} | {
    name: getattr(np, name)
    for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")
}
_FACTORS = ("factor", "as.factor", "C", "relevel")
_SCALINGS = ("scale", "center")
_BASES = ("poly", "bs", "ns")


def name_of(variable: Variable) -> str:
    return variable if isinstance(variable, str) else variable.text.replace("`", "")


def columns_of(variable: Variable) -> Iterator[tuple[str, bool]]:
    """The columns that a variable reads, and whether it takes each as labels."""
    if isinstance(variable, str):
        yield variable, False
    elif variable.kind == "name":
        yield variable.value, False
    elif variable.kind == "call" and variable.value in _FACTORS and variable.args[0].kind == "name":
        yield variable.args[0].value, True
    elif variable.kind != "=":
        for arg in variable.args:
            yield from columns_of(arg)


def evaluate(variable: Variable, frame: Frame, state: State) -> Column:
    """A vector, a factor, or a matrix for a basis. Transforms fill `state` or follow it."""
    if isinstance(variable, str):
        return frame.columns[variable]
    with np.errstate(all="ignore"):
        value = _value(variable, frame, state)
    if isinstance(value, Factor):
        return value
    value = np.array(np.broadcast_to(value, (len(frame), *value.shape[1:])))
    total = value if value.ndim == 1 else value.sum(axis=1)
    missing = [frame.gaps[name] for name, _ in columns_of(variable) if name in frame.gaps]
    gap = np.logical_or.reduce(missing, initial=False)
    frame.require(np.isfinite(total) | gap, total, f"{variable.text} must be finite")
    value[gap] = np.nan
    return value


def numbers(variable: Variable, frame: Frame, state: State) -> np.ndarray:
    """Evaluate a variable that must be one column of numbers, such as a response."""
    value = evaluate(variable, frame, state)
    if isinstance(value, Factor):
        return yes_no(name_of(variable), value)
    if value.ndim > 1:
        raise InputError(f"{name_of(variable)} must be a single column")
    return value


def _value(node: Node, frame: Frame, state: State) -> Column:
    if node.kind == "name":
        return frame.columns[node.value]
    if node.kind == "number":
        return np.array(float(node.value))
    if node.kind in ("==", "!=") and node.args[1].kind == "string":
        factor = _factor(node.args[0], frame, state)
        code = _level(factor, node.args[1].value, node, state)
        return _OPERATORS[node.kind](factor.codes, code).astype(float)
    if node.kind in _OPERATORS:
        args = [_vector(arg, frame, state) for arg in node.args]
        return np.asarray(_OPERATORS[node.kind](*args), float)
    if node.kind != "call":
        raise InputError(f"{node.text} cannot be used as a variable")

    function, (first, *options) = node.value.removeprefix("np."), node.args
    if function in _FACTORS:
        factor = _factor(first, frame, state)._replace(ordered_by_user=True)
        if not options:
            return factor
        baseline = factor.levels[_level(factor, str(_options(node, "ref")["ref"]), node, state)]
        return factor.recoded(sorted(factor.levels, key=lambda level: level != baseline))
    if function in _BASES:
        return _basis(node, _vector(first, frame, state), state.setdefault(node.text, {}))
    if function not in (*_FUNCTIONS, *_SCALINGS):
        known = (*_FUNCTIONS, *_FACTORS, *_SCALINGS, *_BASES)
        raise InputError(f"a formula cannot call {function}(); {suggestion(function, known)}")
    _options(node)
    x = _vector(first, frame, state)
    if function in _FUNCTIONS:
        return np.asarray(_FUNCTIONS[function](x))
    if node.text not in state:
        scale = np.nanstd(x, ddof=1) if function == "scale" else 1
        state[node.text] = {"center": float(np.nanmean(x)), "scale": float(scale)}
    return (x - state[node.text]["center"]) / state[node.text]["scale"]


def _vector(node: Node, frame: Frame, state: State) -> np.ndarray:
    value = _value(node, frame, state)
    if isinstance(value, Factor):
        raise InputError(f"{node.text} is a factor, with levels {listed(value.levels, 3)}")
    if value.ndim > 1:
        raise InputError(f"{node.text} has several columns, so it must stand alone")
    return value


def _factor(node: Node, frame: Frame, state: State) -> Factor:
    value = _value(node, frame, state)
    if isinstance(value, Factor):
        return value
    return factor_of_numbers(np.broadcast_to(_vector(node, frame, state), len(frame)))


def _level(factor: Factor, level: str, node: Node, state: State) -> int:
    """The code of a level. New data need not have it, once the fitted data did."""
    level = label(level)
    if level in factor.levels:
        state[node.text] = {}
        return factor.levels.index(level)
    if node.text not in state:
        raise InputError(f"{node.text}: no level {level!r}; {suggestion(level, factor.levels)}")
    return 0 if node.kind == "call" else -2


def _options(call: Node, *names: str) -> dict[str, Any]:
    """The literal arguments after the first, by position or by name."""
    options = {}
    for position, arg in enumerate(call.args[1:]):
        name = names[position] if position < len(names) else None
        if arg.kind == "=":
            name, arg = arg.args[0].value, arg.args[1]
        if name not in names or arg.args:
            allowed = f"only plain values of {listed(names)}" if names else "no options"
            raise InputError(f"{call.text}: {call.value}() takes {allowed}")
        options[str(name)] = arg.value
    return options


def _basis(call: Node, x: np.ndarray, state: dict[str, Any]) -> np.ndarray:
    """Polynomials and splines, by formulaic. `state` is kept in the types of JSON."""
    from formulaic.transforms import TRANSFORMS

    names = {"poly": ("degree",), "bs": ("df", "degree"), "ns": ("df",)}[call.value]
    given = _options(call, *names)
    if not all(value.isdecimal() and 0 < int(value) <= 100 for value in given.values()):
        raise InputError(f"{call.text}: {' and '.join(names)} must be whole, from 1 to 100")
    options: dict[str, Any] = {name: int(value) for name, value in given.items()}
    size = max(options.values(), default=3)
    limits.check(f"cells of {call.text}", size * x.size, limits.CELLS, "use fewer columns")
    if not state and len(np.unique(x)) <= size:
        raise InputError(f"{call.text} needs more than {size} different values")
    options |= {"bs": {"extrapolation": "extend"}, "ns": {"constraints": "center"}}.get(
        call.value, {}
    )
    # poly counts its constants by degree, and ns keeps a matrix.
    learnt = {k: np.array(v) if k == "constraints" else v for k, v in state.items()}
    try:
        basis = TRANSFORMS[call.value.replace("ns", "cr")](x, **options, _state=learnt).__wrapped__
    except ValueError as error:
        raise InputError(f"{call.text}: {error}") from error
    for key, value in learnt.items():
        in_order = [value[k] for k in sorted(value)] if isinstance(value, dict) else value
        state[key] = np.asarray(in_order).tolist()
    return np.column_stack(list(basis.values())) if isinstance(basis, dict) else basis
