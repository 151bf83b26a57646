"""Frames and files as people really have them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from jglmm import InputError, JglmmWarning
from jglmm.tables import frames

CLEAN = "id,y,dose,arm\n1.1,1,0.5,b\n1.10,0,-1.25,a\n007,1,,b\n7,0,3,a\n"


def spelt(factor):
    return [factor.levels[code] if code >= 0 else None for code in factor.codes]


def check_clean(table):
    assert sorted(frames.open_table(table).names) == ["arm", "dose", "id", "y"]
    frame = frames.read(table, ["y", "dose", "arm"], ["id"])
    np.testing.assert_array_equal(frame.numbers("y"), [1, 0, 1, 0])
    np.testing.assert_array_equal(frame.numbers("dose"), [0.5, -1.25, np.nan, 3])
    assert spelt(frame.labels("arm")) == ["b", "a", "b", "a"]
    assert spelt(frame.labels("id")) == ["1.1", "1.10", "007", "7"]
    complete, missing = frame.complete()
    assert (missing, complete.rows.tolist()) == ({"dose": 1}, [0, 1, 3])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("a\n", "a\r\n   \n") + ",,,\n",
        "Trial report,,,\n\n" + CLEAN,
        CLEAN.replace(",", ", "),
        CLEAN.replace(",,", ",NA,").replace("-", "−"),
        CLEAN.replace(",,", ",n/a,").replace("\n", ",\n"),
        CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1.25", "1,25"),
        CLEAN.replace(",1,", ",Yes,").replace(",0,", ",no,"),
        CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",FALSE,"),
        "".join(f'"{i or ""}",{line}\n' for i, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_ways_to_save_one_file(tmp_path, text):
    path = tmp_path / "it's [a] file.csv"
    path.write_bytes(text.encode())
    check_clean(path)


def test_decimal_commas_in_every_column(tmp_path):
    (tmp_path / "t.csv").write_text("a;b\n1,5;2,5\n-3,25;0,5\n")
    assert frames.read(tmp_path / "t.csv", ["a", "b"]).numbers("a").tolist() == [1.5, -3.25]


def test_frames_and_parquet(tmp_path):
    columns = {
        "id": ["1.1", "1.10", "007", "7"],
        "y": [True, False, True, False],
        "dose": [0.5, -1.25, float("nan"), 3],
        "arm": ["b", "a", "b", "a"],
    }
    table = pd.DataFrame(columns, index=[5, 5, 1, 0])
    table.to_parquet(tmp_path / "t.parquet")
    polars = pl.DataFrame(columns)
    for each in (
        table,
        table.convert_dtypes(),
        table.astype({"arm": "category", "id": "category", "y": object}),
        table.assign(dose=["0,5", "-1,25", "NA", "3"]),
        polars,
        polars.fill_nan(None).cast({"arm": pl.Enum(["b", "a"]), "id": pl.Categorical}).lazy(),
        tmp_path / "t.parquet",
    ):
        check_clean(each)


def test_long_integer_ids_stay_apart():
    ids = {"id": [2**60, 2**60 + 1]}
    for table in (pd.DataFrame(ids), pl.DataFrame(ids)):
        assert len(frames.read(table, [], ["id"]).labels("id").levels) == 2


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("wanted", [range(150), range(149, -1, -1), [*range(9), *range(20, 90)]])
def test_many_columns_are_copied_whatever_their_layout(order, wanted):
    values = np.asarray(np.random.default_rng(0).normal(size=(1100, 150)), order=order)
    whole = pd.DataFrame(values, columns=[f"x{j}" for j in range(150)], copy=False)
    names = [f"x{j}" for j in wanted]
    for table in (whole, whole.assign(x3=7, x30=whole.x30.mask(whole.index == 5), note="a")):
        out, frame = np.zeros((1200, 160)), frames.read(table, names)
        frame.write(names, out)
        np.testing.assert_array_equal(out, np.pad(table[names], ((0, 100), (0, 160 - len(names)))))
        assert list(frame.gaps) == ["x30"] * (table is not whole)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,500", "2,250"], "decimals or thousands"),
        (["1,5", "2.5"], "one decimal mark"),
        (["1.234,5", "2.345,6"], "cannot be read as a number"),
        (["(0.5)", "1"], "cannot be read as a number"),
        (["0", "1", "#DIV/0!"], r"mixes numbers with '#DIV/0!' \(row 3\)"),
        (["0.7", "<5"], "mixes numbers"),
        ([f"name {i}" for i in range(30)], "30 different texts"),
        ([1.0, float("inf")], "infinite in row 2"),
        ([1e200, 1.0], "in row 1, or beyond"),
        (["1", "-Inf"], "infinite in row 2"),
        (pd.to_datetime(["2020-01-01"]), "convert it"),
    ],
)
def test_a_doubtful_column_is_named(values, message):
    with pytest.raises(InputError, match=f"column 'x'.*{message}"):
        frames.read(pd.DataFrame({"x": values}), ["x"])


def test_a_categorical_column_as_numbers():
    def numbers(values, levels):
        return frames.read(pd.DataFrame({"y": pd.Categorical(values, levels)}), ["y"]).numbers("y")

    assert numbers(["ill", "well"], ["well", "ill", "unused"]).tolist() == [1, 0]
    assert numbers(["yes", "no"], ["yes", "no"]).tolist() == [1, 0]
    assert numbers([7, 3], [3, 7]).tolist() == [7, 3]


def test_levels():
    def levels(*values):
        return frames.read(pd.DataFrame({"x": values}), ["x"]).labels("x").levels

    assert levels("3+", "10", "0", "2") == ("0", "2", "10", "3+")
    assert levels("e\u0301", " é ", "none") == ("none", "é")
    with pytest.warns(JglmmWarning, match="'Drug' and 'drug'"):
        levels("Drug", "drug", "placebo")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no file"),
        ("", "empty"),
        ("y,x\n", "no rows"),
        ("y,y\n1,2\n", "two columns"),
        ("y,x\n1,2\n1,2,5\n3,4\n", "row 2 .* has 3 fields"),
        ("y,x,w\n1,2,3\n1,2\n", "row 2 .* has 2 fields"),
        ("id,y\na,1\nb,2\nTotal,3\n", "is a total"),
        ("y,größe\n1,2\n", "not UTF-8"),
    ],
)
def test_unusable_files(tmp_path, text, message):
    if text is not None:
        (tmp_path / "t.csv").write_text(text, encoding="latin-1")
    with pytest.raises(InputError, match=message):
        frames.read(tmp_path / "t.csv", ["y"])
