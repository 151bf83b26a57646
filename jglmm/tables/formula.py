"""lme4's formulas: `response ~ fixed terms + offset(o) + (random terms | group)`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from jglmm.tables import limits
from jglmm.tables.errors import InputError, listed
from jglmm.tables.expressions import Variable, columns_of
from jglmm.tables.frames import check_names, other_case
from jglmm.tables.syntax import Node, parse_tree

Term = tuple[Variable, ...]  # the product of its variables
INTERCEPT: Term = ()


class Bar(NamedTuple):
    """The random terms before one bar. `||` makes them independent."""

    terms: tuple[Term, ...]
    correlated: bool


@dataclass(frozen=True)
class Formula:
    text: str
    response: tuple[Variable, ...]  # none, one, or the successes and failures of cbind()
    fixed: tuple[Term, ...]
    offsets: tuple[Variable, ...]
    bars: tuple[Bar, ...]
    group: tuple[str, ...]  # the columns whose combinations are the subjects

    @cached_property
    def predictors(self) -> tuple[list[str], list[str]]:
        """The columns that the right side reads, as `names` and `labels` for `frames.read`."""
        terms = [*self.fixed, *(term for bar in self.bars for term in bar.terms), self.offsets]
        names, labels = reads(variable for term in terms for variable in term)
        return names, [*labels, *self.group]

    @cached_property
    def columns(self) -> tuple[list[str], list[str]]:
        """Likewise for the whole formula."""
        (names, labels), (more_names, more_labels) = reads(self.response), self.predictors
        return names + more_names, labels + more_labels


def reads(variables: Iterable[Variable]) -> tuple[list[str], list[str]]:
    """The columns that variables read as values, and those that they read as labels."""
    uses = dict.fromkeys(use for variable in variables for use in columns_of(variable))
    return [name for name, label in uses if not label], [name for name, label in uses if label]


def parse(text: str, columns: Sequence[str], reserved: Iterable[str] = ()) -> Formula:
    """Parse a formula against a table's columns. The left side and the bars may be absent.

    `.` stands for every column but the response, group, offsets and `reserved`.
    """
    if not isinstance(text, str):
        raise InputError(f'the formula must be text such as "y ~ x", not {type(text).__name__}')
    return _parse(text, tuple(columns), tuple(reserved))


@lru_cache(maxsize=32)
def _parse(text: str, columns: tuple[str, ...], reserved: tuple[str, ...]) -> Formula:
    one_sided = text.lstrip().startswith("~")
    tree = parse_tree(f"1 {text}" if one_sided else text)
    if tree.kind != "~" or tree.args[0].kind == "~":
        raise InputError(f"the formula needs one ~, as in y ~ x + (1 | id), not {text[:60]!r}")
    left, right = tree.args
    respelt = other_case(columns, [*(name for name, _ in columns_of(tree)), *reserved])
    as_written = {spelling: name for name, spelling in respelt.items()}
    columns = tuple(as_written.get(name, name) for name in columns)
    if right.kind in ("|", "||") and not tree.text.endswith(")"):
        raise InputError("a random term needs brackets, as in y ~ x + (1 | id)")
    is_pair = (left.kind, left.value, len(left.args)) == ("call", "cbind", 2)
    response = () if one_sided else tuple(map(variable_of, left.args if is_pair else [left]))

    plain, bars, offsets = [], [], []
    for node in right.args if right.kind == "+" else [right]:
        if node.kind in ("|", "||"):
            bars.append(node)
        elif (node.kind, node.value, len(node.args)) == ("call", "offset", 1):
            offsets.append(variable_of(node.args[0]))
        else:
            plain.append(node)
    groups = list(dict.fromkeys(_group(bar.args[1]) for bar in bars))
    if len(groups) > 1:
        raise InputError(
            f"only one grouping factor is supported, but the formula has "
            f"{listed([':'.join(group) for group in groups])}; make the others fixed effects"
        )
    group = groups[0] if groups else ()

    outcomes = {name for variable in response for name, _ in columns_of(variable)}
    taken = {*outcomes, *group, *reserved, *(n for o in offsets for n, _ in columns_of(o))}
    expander = _Expander(columns, [name for name in columns if name not in taken])
    formula = Formula(
        text=text,
        response=response,
        fixed=expander.side(plain),
        offsets=tuple(offsets),
        bars=tuple(Bar(expander.side([bar.args[0]]), bar.kind == "|") for bar in bars),
        group=group,
    )
    if len(response) == 1 and any(response[0] in term for term in formula.fixed):
        raise InputError(f"the response {left.text} is also on the right side of the formula")
    return formula


def variable_of(node: Node) -> Variable:
    return node.value if node.kind == "name" else node


def _group(node: Node) -> tuple[str, ...]:
    if node.kind == "name":
        return (node.value,)
    if node.kind == ":":
        return _group(node.args[0]) + _group(node.args[1])
    if node.kind == "call" and node.value in ("factor", "as.factor", "C"):
        return _group(node.args[0])
    raise InputError(
        f"only one grouping factor is supported, but the formula groups by {node.text}; "
        "name one column, or a combination such as site:id"
    )


class _Expander:
    """R's algebra of terms. A term is keyed by its set of variables, since a:b is b:a."""

    Terms = dict[frozenset[Variable], Term]

    def __init__(self, columns: Sequence[str], dot: list[str]) -> None:
        self.columns, self.dot = columns, dot

    def side(self, summands: list[Node]) -> tuple[Term, ...]:
        """The intercept unless it is removed, then main effects, then interactions."""
        terms = self.sum(summands, {frozenset(): INTERCEPT})
        return tuple(sorted(terms.values(), key=len))

    def sum(self, summands: Iterable[Node], terms: Terms) -> Terms:
        for node in summands:
            if node.kind == "+":
                self.sum(node.args, terms)
            elif node.text == "0":
                terms.pop(frozenset(), None)
            elif node.kind == "minus":
                for key, term in self.expand(node.args[0]).items():
                    if terms.pop(key, None) is None:
                        check_names(self.columns, reads(term)[0])
            else:
                terms |= self.expand(node)
        return terms

    def expand(self, node: Node) -> Terms:
        if node.kind == ".":
            return {frozenset([name]): (name,) for name in self.dot}
        if node.kind == "name" or (node.kind == "call" and node.value not in ("offset", "cbind")):
            return {frozenset([variable_of(node)]): (variable_of(node),)}
        if node.text == "1":
            return {frozenset(): INTERCEPT}
        if node.kind == "+":
            return self.sum(node.args, {})
        if node.kind == "^" and node.args[1].text in tuple("123456789"):
            terms = base = self.expand(node.args[0])
            if len(base) == 1:
                raise InputError(f"write I({node.text}) for a power; a bare ^ makes interactions")
            for _ in range(int(node.args[1].text) - 1):
                terms = terms | self.product(terms, base)
            return terms
        if node.kind in (":", "*", "/"):
            left, right = map(self.expand, node.args)
            if node.kind == "/":
                whole = tuple(dict.fromkeys(v for term in left.values() for v in term))
                return left | self.product({frozenset(whole): whole}, right)
            return (left | right if node.kind == "*" else {}) | self.product(left, right)
        raise InputError(
            f"{node.text} cannot be a term where it stands; put arithmetic inside I(), "
            "and add offsets and random terms with +"
        )

    @staticmethod
    def product(left: Terms, right: Terms) -> Terms:
        limits.check("interactions", len(left) * len(right), 2 * limits.COLUMNS, "cross fewer")
        terms: _Expander.Terms = {}
        for a, first in left.items():
            for b, second in right.items():
                terms.setdefault(a | b, tuple(dict.fromkeys(first + second)))
        return terms
