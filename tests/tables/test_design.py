import json

import formulaic
import numpy as np
import pandas as pd
import pytest

from jglmm import InputError
from jglmm.tables import design, frames
from jglmm.tables.formula import parse


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=60),
            "a": rng.normal(size=60),
            "b": rng.gamma(3, size=60),
            "n": rng.integers(1, 5, 60),
            "f": rng.choice(["u", "v", "w"], 60),
            "g": rng.choice(["k", "l"], 60),
            "id": np.arange(60) // 6,
        }
    )


def built(text, table):
    formula = parse(text, list(table))
    frame = frames.read(table, *formula.columns)
    learnt = design.learn(frame, formula.fixed)
    return learnt, learnt.matrix(frame)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *(
            (side, side)
            for side in (
                "a + f + b",
                "0 + f + g",
                "a * f * g",
                "a:f",
                "f / a",
                "f + f:g",
                "a * b - a - 1",
                "log(b) + scale(a) + center(b)",
                "poly(a, 3) + C(n)",
                "bs(a, df=5)",
            )
        ),
        ("(a + b + g)^2", "(a + b + g)**2"),
        ("I(n^2) + I(-a^2 / 2 - b)", "I(n**2) + I(-a**2 / 2 - b)"),
        ("ns(a, 3)", "cr(a, df=3, constraints='center')"),
        ("I(f == 'v') + I(a > 0 & !b > 3)", "I(1. * (f == 'v')) + I(1. * ((a > 0) & (b <= 3)))"),
        ("relevel(f, ref='v')", "C(f, contr.treatment('v'))"),
        (". - n + (1 | id)", "a + b + f + g"),
    ],
)
def test_columns_match_formulaic_and_survive_json(table, ours, theirs):
    learnt, matrix = built(f"y ~ {ours}", table)
    expected = formulaic.model_matrix(theirs, table)
    np.testing.assert_allclose(matrix, expected, atol=1e-12)
    if ours == theirs and "(" not in ours:
        assert learnt.names == list(expected)

    loaded = design.Design.from_json(json.loads(json.dumps(learnt.to_json())))
    new = frames.read(table.iloc[:1], *loaded.reads())
    np.testing.assert_allclose(loaded.matrix(new), matrix[:1], atol=1e-12)


def test_a_subset_keeps_its_coding_and_needs_only_its_columns(table):
    learnt, matrix = built("y ~ a * f + b", table)
    part = learnt.subset([learnt.names.index("a:f[T.v]")])
    assert part.names == ["a:f[T.v]", "a:f[T.w]"]
    frame = frames.read(table[["a", "f"]], *part.reads())
    np.testing.assert_array_equal(part.matrix(frame), matrix[:, -2:])


def test_bars_offsets_and_the_dot():
    text = "cbind(k, n - k) ~ . + offset(log(t)) + (0 + . || site:id) + (1 | site:id)"
    formula = parse(text, ["k", "n", "t", "site", "id", "w", "my x", "ขนาด"], reserved=["w"])
    assert formula.fixed == ((), ("my x",), ("ขนาด",))
    assert formula.bars == (((("my x",), ("ขนาด",)), False), (((),), True))
    assert formula.group == ("site", "id")
    assert parse("~ `my x` + ขนาด + a.b", []).fixed == ((), ("my x",), ("ขนาด",), ("a.b",))


def test_a_name_in_another_case_is_found_if_only_one_column_has_it(table):
    text = "y ~ . - n + log(b) + a + (1 | id)"
    learnt, matrix = built(text, table.rename(columns=str.upper))
    assert learnt.names == ["Intercept", "a", "b", "F[T.v]", "F[T.w]", "G[T.l]", "log(b)"]
    np.testing.assert_array_equal(matrix, built(text, table)[1])
    with pytest.raises(InputError, match="no column 'ab'"):
        built("y ~ ab", table.assign(AB=1, Ab=2))


def test_twenty_thousand_written_terms():
    assert len(parse("y ~ " + " + ".join(f"x{j}" for j in range(20_000)), []).fixed) == 20_001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ a + (1 | id) + (1 | g)", "one grouping factor.*'id', 'g'"),
        ("y ~ a + (1 | g/id)", "one grouping factor"),
        ("y ~ a + 1 | id", "brackets"),
        ("y ~ a + (1 | id", "needs '\\)'"),
        ("y ~ my x", "backticks"),
        ("y + a", "one ~"),
        ("y ~ a^2", r"I\(a\^2\)"),
        ("y ~ y + a", "also on the right"),
        ("y ~ idd", "no column 'idd'; did you mean 'id'"),
        ("y ~ a + A", "no column 'A'; did you mean 'a'"),
        ("y ~ . - bb", "no column 'bb'"),
        ("y ~ log(a)", r"log\(a\) must be finite, but row \d+"),
        ("y ~ log(f)", "f is a factor"),
        ("y ~ I(f == 'z')", "no level 'z'"),
        ("y ~ poly(n, 4)", "more than 4 different values"),
        ("y ~ eval('1')", "cannot call eval"),
        ("y ~ " + "(" * 200 + "a" + ")" * 200, "nested"),
    ],
)
def test_a_bad_formula_gets_one_line(table, text, message):
    with pytest.raises(InputError, match=message) as caught:
        built(text, table)
    assert "\n" not in str(caught.value)


def test_an_unseen_level_is_refused_and_an_unused_one_has_no_column(table):
    declared = table.assign(f=pd.Categorical(table.f, ["w", "never", "u", "v"]))
    learnt, _ = built("y ~ f", declared)
    assert learnt.names == ["Intercept", "f[T.u]", "f[T.v]"]
    with pytest.raises(InputError, match="'f' has the level 'never'"):
        learnt.matrix(frames.read(pd.DataFrame({"f": ["u", "never"]}), *learnt.reads()))


def test_a_huge_interaction_is_refused_before_it_is_built():
    table = pd.DataFrame({"y": 1.0, "a": np.arange(2000), "b": np.arange(2000)})
    with pytest.raises(InputError, match="more than the limit"):
        built("y ~ factor(a):factor(b)", table)
