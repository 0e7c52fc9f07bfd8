"""A table's rows and identifiers are kept, or the error names the row."""

import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air import files
from tff_air.files import spreadsheets


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(rows, file_encoding="utf-8", **options):
        path = tmp_path / "table.csv"
        path.write_text(rows.replace(" | ", "\n") + "\n", file_encoding)
        return files.read_table(path, **options)

    return read_rows


@pytest.mark.parametrize(
    "rows",
    [
        "minor,1,5 | partial,2,6 | total,3,11 | total,4,8",
        "total,1,5 | minor,2,6 | minor,3,7 | total,6,18",
        "Aral,1,5 | Shell,2,6 | Total,9,7",
        "good,3,3 | bad,1,1 | average,2,2",
        "1,1,5 | 2,2,6 | 3,3,6 | max,3,6 | max,4,7",
        "7,1,5 | 8,1,5 | Total,2,10 | Total,4,7 | 9,1,5",
        "4K,1,5 | SD,2,6 | 720p,3,7 | Total,3,7 | 4K,4,8 | SD,5,9 | 4K,1,1 | Total,6,2",
        "a,1,5 | b,2,6 | north gate,,",
        "a,1,5 | name,name,name",
        "#1,1,5 | #2,2,6",
    ],
)
def test_rows_are_kept_whatever_their_text(read_rows, rows):
    expected = [row.split(",")[0] for row in rows.split(" | ")]
    assert read_rows(f"name,x,y | {rows}").text("name").tolist() == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("minor,1,5 | partial,2,6 | total,3,7", "row 4: the row 'total' may be data or a summary"),
        ("a,1,5 | b,2,6 | Total,,99", "row 4: the row 'Total'"),
        ("1 May,1,5 | 2 May,2,6 | Average,7,7", "row 4: the row 'Average'"),
        ("7,1,5 | Total,2,6 | 8,4,4", "row 3: the row 'Total'"),
        ("a,1,5 | # 2,2,6 | c,3,7", "row 3 starts with '# 2'"),
        ("# 1,1,5 | # 2,2,6", "row 2 starts with '# 1'"),
        ("a,1,5 | name,y,x | b,6,2", "row 3 repeats the header with its columns in another order"),
        ('"a,1,5 | b,2,6 | "c,3,7 | d,4,8', "quote in line 2"),
        ('a,1,5 | ",2,6 | c,3,7 | ",4,8 | e,5,9', "quote in line 3"),
        ('a,1,5 | "b,2,6 | c 5",3,7', "quote in line 3"),
        ('a,1,5 | b,2,6 | "c,3,7 | d,4,8', "quote in line 4"),
        pytest.param('a,1,5 | "b,2,6' + " | c,3,7" * 30_000, "quote in line 3", id="long cell"),
    ],
)
def test_ambiguous_row_is_named(read_rows, rows, message):
    with pytest.raises(ValueError, match=message):
        read_rows(f"name,x,y | {rows}")


def test_verified_summary_rows_are_skipped_and_logged(read_rows, caplog):
    table = read_rows("name,x,y | a,1,5 | b,2,6 | c,1,2 | Total,4,13 | Average,1.33,4.33")
    assert table.text("name").tolist() == ["a", "b", "c"]
    assert "row 5: skipped the summary row 'Total'" in caplog.text
    assert "row 6: skipped the summary row 'Average'" in caplog.text


def test_comments_and_notes_are_skipped(read_rows):
    table = read_rows("x,y | 1,2 | # 3,4 | 5,6 |  | measured in May | by the lab")
    assert table.numbers("x").tolist() == [1, 5]


def test_value_that_equals_the_name_of_a_single_text_column_is_kept(read_rows):
    assert read_rows("word | one | word | two").text("word").tolist() == ["one", "word", "two"]


def test_quoted_cell_may_span_lines(read_rows):
    table = read_rows('note,x | "dry, warm | and, calm",1 | 5" pipe,2')
    assert table.text("note").tolist() == ["dry, warm\nand, calm", '5" pipe']


@pytest.mark.parametrize(
    "first_row", ["0,1,0.53,2", "1.5,NA,NA,cat", "1.5,,,cat", "4,5,6,target", "0,2,1,cat"]
)
def test_first_row_of_a_headerless_table_is_data(read_rows, first_row):
    rows = f"{first_row} | 1,2,3,cat | 4,5,6,target | 7,8,9,cat"
    if first_row[-1].isdigit():
        rows = rows.replace("cat", "0").replace("target", "1")
    assert len(read_rows(rows, known_names=["target"])) == 4


def test_short_integer_sequence_may_be_header_or_data(read_rows):
    with pytest.raises(ValueError, match=r"row 1 \(0, 1, 2\) may be a header or data"):
        read_rows("0,1,2 | 5,6,7 | 8,9,1")
    assert len(read_rows(",0,1,2 | 0,5,6,7 | 1,8,9,1")) == 2
    assert len(read_rows("0,1,2,3,4,5,6,7 | 1,1,1,1,1,1,1,1")) == 1


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1252", "Zoë"), ("cp1251", "Москва"), ("shift_jis", "東京")]
)
def test_code_page_is_never_guessed(read_rows, encoding, name):
    rows = f"site,x | a,1 | {name},2"
    with pytest.raises(ValueError, match=r"table\.csv, line 3: .* not valid UTF-8.*`encoding`"):
        read_rows(rows, encoding)
    assert read_rows(rows, encoding, encoding=encoding).text("site").tolist() == ["a", name]


def test_composed_and_decomposed_accents_are_one_name(read_rows):
    assert set(read_rows("site,x | Zo\u00eb,1 | Zoe\u0308,2").text("site")) == {"Zo\u00eb"}


def test_unknown_encoding_is_named(read_rows):
    with pytest.raises(ValueError, match=r"`encoding` must name .* found 'klingon'"):
        read_rows("x | 1", encoding="klingon")


@pytest.mark.parametrize(
    "text", ['{"users": ["a", "b"]}', '[{"x": 1, "y": 2}]', "[[1, 2], [3, 4]]"]
)
def test_json_is_rejected(read_rows, text):
    with pytest.raises(ValueError, match="it is JSON"):
        read_rows(text)


def test_one_cell_does_not_override_the_decimal_mark(read_rows):
    with pytest.raises(ValueError, match="row 3, column `x`: '0,5' has another decimal mark"):
        read_rows("x;y | 1.500;1 | 0,5;2", decimal_mark=".").numbers("x")


def test_incomplete_rows_are_dropped_and_logged(read_rows, caplog):
    table = read_rows("id,x,unused | 007,1, | 7,NA,1 | ,3,1 | 7,4,1")
    assert table.drop_incomplete_rows(["x"], ["id"]).text("id").tolist() == ["007", "7"]
    assert "skipped 2 incomplete row(s), the first at row 3" in caplog.text


NAMES = ["total", "Total", "max", "007", "7", "1e3", "1000", "a b", 'say "hi"', "NA", "x", "a: b"]


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from(NAMES), min_size=2, max_size=8), st.sampled_from(",;\t"))
def test_every_row_and_distinct_name_is_kept_or_reported(tmp_path_factory, names, separator):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    values = np.random.default_rng(0).normal(size=len(names))
    with open(path, "w", newline="") as file:
        rows = zip(["name", *names], ["x", *values], strict=True)
        csv.writer(file, delimiter=separator).writerows(rows)
    try:
        table = files.read_table(path)
    except ValueError as error:
        assert "may be data or a summary" in str(error)  # noqa: PT017
        return
    np.testing.assert_array_equal(table.numbers("x"), values)
    np.testing.assert_array_equal(
        pd.factorize(table.text("name"))[0], pd.factorize(np.array(names))[0]
    )


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.sampled_from(["007", "7", "1e3", "nan", "True", "-1", "'=1"])
        | st.text('01.,"\n= ', min_size=1),
        min_size=1,
        max_size=4,
    )
)
def test_results_table_round_trips_text(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "results.csv"
    table = pd.DataFrame({"007": texts, "count": 7, "loss": 0.1 + 0.2, "ok": True, "gap": np.nan})
    spreadsheets.write(path, table)
    pd.testing.assert_frame_equal(spreadsheets.read(path), table, check_exact=True)
