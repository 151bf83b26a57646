"""Parse the text of an R formula into a tree. Nothing in it is ever run as Python."""

import re
from typing import NamedTuple

from jglmm.tables.errors import InputError

_TOKEN = re.compile(
    r"""(?P<quoted>`[^`]+`) | (?P<string>"[^"]*"|'[^']*')
    | (?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<operator>\|\||\*\*|[<>=!]=|[-+*/:^~|&!<>=(),])
    | (?P<name>[^-+*/:^~|&!<>=(),`"'\s]+) | (?P<stray>\S)""",
    re.VERBOSE,
)
# How tightly each operator binds, as in R.
_BINDING = (
    {"=": 1, "~": 2, "|": 3, "||": 3, "&": 4}
    | dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 5)
    | {"+": 6, "-": 6, "*": 7, "/": 7, ":": 8, "^": 10, "**": 10}
)
_DEPTH = 100


class Node(NamedTuple):
    """`kind` is an operator, "name", "number", "string", "call", "minus", "not" or "."."""

    kind: str
    value: str  # a column's or function's name, or a literal
    args: tuple["Node", ...]
    text: str  # as the user wrote it


def parse_tree(text: str) -> Node:
    """A sum is one "+" node over all its summands, the subtracted ones inside "minus"."""
    parser = _Parser(text)
    tree = parser.expression(0, 0)
    parser.expect("")
    return tree


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [(str(m.lastgroup), m[0], m.start(), m.end()) for m in _TOKEN.finditer(text)]
        self.tokens.append(("end", "", len(text), len(text)))
        self.at = 0

    def expression(self, binding: int, depth: int) -> Node:
        start = self.tokens[self.at][2]
        left = self.operand(depth + 1)
        while _BINDING.get(operator := self.peek(), 0) > binding:
            depth += 1
            if operator in ("+", "-"):
                summands = [left]
                while (sign := self.peek()) in ("+", "-"):
                    self.at += 1
                    term = self.expression(_BINDING["+"], depth)
                    minus = Node("minus", "", (term,), f"-{term.text}")
                    summands.append(term if sign == "+" else minus)
                left = self.node("+", "", summands, start)
            else:
                self.at += 1
                operator = operator.replace("**", "^")
                right = self.expression(_BINDING[operator] - (operator == "^"), depth)
                left = self.node(operator, "", [left, right], start)
        return left

    def operand(self, depth: int) -> Node:
        if depth > _DEPTH:
            raise InputError(f"the formula is nested more than {_DEPTH} deep")
        kind, token, start, _ = self.tokens[self.at]
        if kind in ("end", "stray") or (kind == "operator" and token not in "(+-!"):
            raise self.unexpected("a column or a term")
        self.at += 1
        if token == "(":
            inner = self.expression(0, depth)
            self.expect(")")
            return inner
        if kind == "operator":
            inner = self.expression(4 if token == "!" else 9, depth)
            sign = {"-": "minus", "!": "not"}.get(token)
            return self.node(sign, "", [inner], start) if sign else inner
        if kind == "name" and self.peek() == "(":
            args: list[Node] = []
            while not args or self.peek() == ",":
                self.at += 1
                args.append(self.expression(0, depth))
            self.expect(")")
            return self.node("call", token, args, start)
        if kind in ("quoted", "string"):
            return self.node("name" if kind == "quoted" else kind, token[1:-1].strip(), [], start)
        return self.node("." if token == "." else kind, token, [], start)

    def peek(self) -> str:
        return self.tokens[self.at][1]

    def node(self, kind: str, value: str, args: list[Node], start: int) -> Node:
        return Node(kind, value, tuple(args), self.text[start : self.tokens[self.at - 1][3]])

    def expect(self, token: str) -> None:
        if self.peek() != token:
            raise self.unexpected(repr(token) if token else "an operator")
        self.at += 1

    def unexpected(self, wanted: str) -> InputError:
        kind, token, start, _ = self.tokens[self.at]
        hint = "; put a name with spaces in `backticks`" if kind in ("name", "number") else ""
        return InputError(
            f"the formula needs {wanted} after {self.text[:start].strip()[-30:]!r}, "
            f"but {f'has {token!r}' if token else 'ends there'}{hint}"
        )
