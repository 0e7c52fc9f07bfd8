import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tff_air import files

CLEAN = "site,height,income\nZoë,1.5,1200\nnorth gate,-0.25,30\nZoë,2,45000\n"
HEADER, BODY = CLEAN.split("\n", 1)
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces around": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-0.25", '"-0,25"'),
    "thousands": CLEAN.replace("1200", '"1,200"').replace("45000", "45 000"),
    "money": CLEAN.replace("1200", "$1200").replace("-0.25", "(0.25)"),
    "percent and minus": CLEAN.replace("1.5", "150%").replace("-0.25", "−0.25"),
    "trailing minus": CLEAN.replace("-0.25", "0.25-"),
    "letter case": HEADER.upper() + "\n" + BODY,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Survey of sites\n\n" + CLEAN,
    "padded title": "Survey,,\n" + CLEAN,
    "wide title": "Survey,by,us\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": "# made by hand, twice, sadly\n" + CLEAN,
    "pasted from a page": f"```csv\n{CLEAN}```\n",
    "header again": CLEAN.replace("north", HEADER + "\nnorth"),
    "footer": CLEAN + "Total,3.25,46230\n\nSource: a survey\n",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return files.read_table(path, **options)

    return read


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, variant):
    table = read(SAME_AS_CLEAN[variant])
    assert len(table.columns) == 3
    assert table.text("site").tolist() == ["Zoë", "north gate", "Zoë"]
    assert table.numbers("height").tolist() == [1.5, -0.25, 2]
    assert table.numbers("income").tolist() == [1200, 30, 45000]


@pytest.mark.parametrize("separator", [",", " ", "\t", "   "])
@pytest.mark.parametrize("names", [[], ["a", "b", "c"]])
def test_reads_what_numpy_saves(tmp_path, separator, names):
    values = np.random.default_rng(0).normal(size=(6, 3))
    np.savetxt(tmp_path / "x.txt", values, delimiter=separator, header=separator.join(names))
    table = files.read_table(tmp_path / "x.txt")
    assert table.columns == (names or ["column_1", "column_2", "column_3"])
    np.testing.assert_allclose(np.transpose([table.numbers(c) for c in table.columns]), values)


def test_a_header_may_be_numbers(read):
    assert read("0,1,2\n0.5,6,7\n0.8,9,1\n").numbers("2").tolist() == [7, 1]
    assert len(read("400,410,kind\n5,6,a\n8,9,b\n", known_names=["Kind"])) == 2


def test_a_first_row_with_gaps_is_not_taken_for_a_title(read):
    table = read("1,,\n" + "4,5,6\n" * 3)
    assert table.numbers("column_1").tolist() == [1, 4, 4, 4]


def test_a_last_row_that_was_cut_short_is_not_taken_for_a_note(read):
    with pytest.raises(ValueError, match="row 5, column `height`: the value is missing"):
        read(CLEAN + "Zoë").numbers("height")


@pytest.mark.parametrize("mark", "|;\t")
def test_a_separator_inside_the_cells_of_a_comma_separated_file(read, mark):
    table = read("film,genres,stars\n1,drama|war,3.5\n2,a|b|c,4\n3,war,1\n".replace("|", mark))
    assert table.numbers("stars").tolist() == [3.5, 4, 1]
    assert table.text("genres")[0] == f"drama{mark}war"
    assert read("Films, new\nfilm;stars\n1;3,5\n2;4,5\n").numbers("stars").tolist() == [3.5, 4.5]


@pytest.mark.parametrize(
    "rows",
    [
        "1 May,a,1 | 2 May,a,2 | 1 June,b,3 | ,Total,6",
        "1,a,1 | 2,a,2 | 3,b,3 | ,Total,6",
        "1 May,a,1 | 2 May,a,2 | May total,,3 | 1 June,b,3 | Subtotal,,3 | Total (all),,6",
        "1 May,a,1 | 2 May,a,2 | 1 June,b,3 | Average rain,,2 | Std. dev.,,1 | Summe,,6",
        "3M,a,1 | Total Wine,a,2 | Aldi,b, | Lidl,b, | Max Mara,b,3",
        "1,a,1 | 2,average,2 | ,average,3",
    ],
)
def test_totals_are_left_out_and_names_like_them_are_not(read, rows):
    rain = read(f"day,site,rain | {rows}".replace(" | ", "\n")).numbers("rain", allow_missing=True)
    assert rain[~np.isnan(rain)].tolist() == [1, 2, 3]


@pytest.mark.parametrize("start", ["8944500102198304", "894450010219830482", "8944500102198304826"])
def test_long_serial_numbers_stay_apart(read, start):
    serials = [start + digit for digit in "012"]
    table = read("sim,x\n" + "".join(f"{serial},1\n" for serial in serials))
    assert table.text("sim").tolist() == serials
    assert table.numbers("sim").tolist() == list(map(float, serials))


def test_an_ambiguous_number_far_down_is_refused_too(read):
    text = "a;b\n" + "900;1\n" * 600 + "1.500;2\n"
    with pytest.raises(ValueError, match=r"row 602, column `a`: '1.500' may be 1\.5 or 1500"):
        read(text).numbers("a")
    assert read(text, decimal_mark=",").numbers("a")[-2:].tolist() == [900, 1500]


def test_yes_and_no_are_numbers_only_among_their_like(read):
    assert read("x,y\nyes,1\nNo,2\n1,3\n").numbers("x").tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="row 3, column `rain`: 'yes' is not a number"):
        read("rain,y\n12.5,1\nyes,2\n3,3\n").numbers("rain")


def test_one_column(read):
    assert read("x\n1,5\n2,25\n3\n").numbers("x").tolist() == [1.5, 2.25, 3]
    assert read("1.5\n2\n").numbers("column_1").tolist() == [1.5, 2]


def test_an_ambiguous_number_is_refused_until_the_mark_is_given(read):
    text = "a;b\n1,500;1\n2,250;2\n"
    with pytest.raises(ValueError, match=r"row 2, column `a`: '1,500' may be 1500 or 1\.5"):
        read(text).numbers("a")
    assert read(text, decimal_mark=",").numbers("a").tolist() == [1.5, 2.25]
    assert read(text, decimal_mark=".").numbers("a").tolist() == [1500, 2250]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("", "missing"), ("N/A", "missing"), ("inf", "infinite"), ("tall", "'tall' is not a number")],
)
def test_a_bad_cell_is_named_with_its_file_and_row(read, cell, cause):
    with pytest.raises(ValueError, match=rf"table\.csv, row 5, column `height`: .*{cause}"):
        read("Title\n\n" + CLEAN.replace("-0.25", cell)).numbers("height")


def test_missing_values_can_be_allowed(read):
    values = read(CLEAN.replace("-0.25", "?")).numbers("height", allow_missing=True)
    np.testing.assert_array_equal(values, [1.5, np.nan, 2])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,a\n1,2\n", "two columns are named `a`"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "row 3 has more cells"),
        ("a,b\n" + "1,2\n" * 600 + "3,4,5\n", "row 602 has more cells"),
        (b"PK\x03\x04\0\0\x81\x8d", "not a text table"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)


def test_an_unknown_column_is_answered_with_the_known_ones(read):
    with pytest.raises(ValueError, match=r"no column `weight`.*site, height, income"):
        read(CLEAN).numbers("weight")


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(*[st.floats(-1e9, 1e9)] * 2), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_reads_back_what_pandas_writes(tmp_path_factory, rows, marks):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    frame = pd.DataFrame([*rows, (0.5, 0.5)], columns=["a", "b"])
    frame.to_csv(path, sep=marks[0], decimal=marks[1])
    table = files.read_table(path)
    for name in frame:
        np.testing.assert_allclose(table.numbers(name), frame[name], rtol=1e-11, atol=1e-300)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("007 07 7 007", "007 07 7 007"),
        ("1.1 1.10 2.0 2", "1.1 1.10 2 2"),
        ("7.0 7 8.00 8", "7 7 8 8"),
    ],
)
@pytest.mark.parametrize("separator", [",", ";", " "])
def test_names_that_are_equal_as_numbers_stay_apart(tmp_path, names, expected, separator):
    rows = [f"{row}{separator}{name}\n" for row, name in enumerate(names.split())]
    (tmp_path / "a.csv").write_text(f"x{separator}client\n" + "\n".join(rows))
    assert files.read_table(tmp_path / "a.csv").text("client").tolist() == expected.split()
