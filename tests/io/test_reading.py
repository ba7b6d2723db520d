import random
import unicodedata

import numpy as np
import pandas as pd
import pytest

import jaxreg
from jaxreg.io.keys import Reading
from jaxreg.io.reading import read_table

CLEAN = "부채 비율,région,n\n1.5,Nord,1\n-0.25,Sud,20\n,Nord,3\n1234.5,Sud,4\n"
EXPECTED = pd.DataFrame(
    {"부채 비율": [1.5, -0.25, np.nan, 1234.5], "région": ["Nord", "Sud"] * 2, "n": [1, 20, 3, 4]}
)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, **options):
    (path := tmp_path / "data.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    table = read_table(path, Reading(**options))
    table.check(list(table.frame))
    return table.frame.reset_index(drop=True)


def assert_expected(frame):
    found = frame.reset_index(drop=True).astype({"région": object})
    pd.testing.assert_frame_equal(found, EXPECTED, check_dtype=False)


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": SEMICOLONS,
    "grouped digits": SEMICOLONS.replace("1234", "1.234"),
    "quoted grouped digits": CLEAN.replace("1234.5", '"1,234.5"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Loans, first quarter\n\n" + CLEAN,
    "title with empty cells": "Loans;;\n;;\n" + SEMICOLONS,
    "separator hint": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("20\n", "20\n\n,,\n") + ",,\n\n",
    "padded cells": CLEAN.replace(",", " , "),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "note below": CLEAN + "\nSource: the ledger\n",
    "decomposed letters": unicodedata.normalize("NFD", CLEAN),
    **{
        word: CLEAN.replace("\n,", f"\n{word},") for word in ("NA", "n/a", "#N/A", "NULL", "-", ".")
    },
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    assert_expected(read(tmp_path, SAVED[form]))


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (CLEAN.encode("utf-16"), "key encoding", {"encoding": "utf-16"}),
        (CLEAN.replace("\n,", "\nunknown,"), "row 4: 'unknown'", {"missing": ["unknown"]}),
        (CLEAN + "Total,,28\n", "skip_footer", {"skip_footer": 1}),
    ],
)
def test_an_error_names_the_key_that_settles_it(tmp_path, content, message, remedy):
    with pytest.raises(jaxreg.DataError, match=message):
        read(tmp_path, content)
    assert_expected(read(tmp_path, content, **remedy))


def test_a_mark_that_could_group_digits_is_not_guessed(tmp_path):
    text = "a;b\n1,234;1\n5,678;2\n"
    with pytest.raises(jaxreg.DataError, match="key decimal"):
        read(tmp_path, text)
    assert list(read(tmp_path, text, decimal=",").a) == [1.234, 5.678]
    assert list(read(tmp_path, text, decimal=".").a) == [1234, 5678]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (CLEAN.replace("-0.25", "-0,25"), "row 3 has 4 cells"),
        (CLEAN.replace("Sud,4", "sud,4"), "row 5: 'sud' looks like 'Sud'"),
    ],
)
def test_a_broken_file_is_refused(tmp_path, content, message):
    with pytest.raises(jaxreg.DataError, match=message):
        read(tmp_path, content)


def test_parquet_and_workbooks(tmp_path):
    EXPECTED.to_parquet(tmp_path / "data.parquet")
    assert_expected(read_table(tmp_path / "data.parquet", Reading()).frame)
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame(["Loans"]).to_excel(book, sheet_name="2024", header=False, index=False)
        EXPECTED.to_excel(book, sheet_name="2024", startrow=2, startcol=1, index=False)
        EXPECTED[:1].to_excel(book, sheet_name="2023")
    with pytest.raises(jaxreg.DataError, match="key sheet"):
        read_table(tmp_path / "data.xlsx", Reading())
    assert_expected(read_table(tmp_path / "data.xlsx", Reading(sheet=2024)).frame)


def test_a_sheet_of_notes_beside_the_table_is_passed_over(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"About": ["Loans of 2024"]}).to_excel(book, sheet_name="Notes", index=False)
        EXPECTED.to_excel(book, sheet_name="Loans", index=False)
    assert_expected(read_table(tmp_path / "data.xlsx", Reading()).frame)
    assert list(read_table(tmp_path / "data.xlsx", Reading(sheet="Notes")).frame) == ["About"]


@pytest.mark.parametrize("label", ["Total", "", "all"])
def test_a_last_row_of_sums_is_refused_wherever_its_label_is(tmp_path, label):
    text = "x,kind,n\n" + "".join(f"{k}.5,a,{k * k}\n" for k in range(8)) + f"32,{label},140\n"
    with pytest.raises(jaxreg.DataError, match="looks like a total"):
        read(tmp_path, text)
    assert len(read(tmp_path, text, skip_footer=1)) == 8


def test_points_between_tabs_may_group_thousands(tmp_path):
    text = "amount\tn\n1.169\t1\n776\t2\n5.951\t3\n"
    with pytest.raises(jaxreg.DataError, match="key decimal"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=",").amount.tolist() == [1169, 776, 5951]
    assert read(tmp_path, text.replace("\t3", "\t3,5")).amount[0] == 1169
    assert read(tmp_path, text.replace("\t3", "\t3.5")).amount[0] == 1.169


def test_a_header_may_lack_a_name(tmp_path):
    assert list(read(tmp_path, "a,,c,d\n1,2,x,4\n5,6,y,8\n9,1,z,3\n")) == ["a", "c", "d"]


def test_points_beside_quoted_decimal_commas_are_not_guessed(tmp_path):
    text = 'rate,n\n"0,25",1.500\n"0,5",12\n'
    with pytest.raises(jaxreg.DataError, match="key decimal"):
        read(tmp_path, text)
    assert read(tmp_path, text, decimal=",").n.tolist() == [1500, 12]


def test_any_text_gives_a_table_or_a_data_error(tmp_path):
    draw, outcomes = random.Random(0), set()
    pieces = ["a", "b", "1", "2.5", "Total", *',,;\n\n" #\t-\\\r']
    keys = [{}, {}, {"row_names": True}, {"totals": "skip"}, {"skip_footer": 1}, {"header_row": 2}]
    for _ in range(300):
        text = "".join(draw.choices(pieces, k=draw.randrange(1, 30)))
        try:
            outcomes.add(len(read(tmp_path, text, **draw.choice(keys))) > 0)
        except jaxreg.DataError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
