"""However a table is saved, it is read whole, or refused with the row and the remedy."""

import csv
import decimal
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import jaxreg
from jaxreg.io.keys import Reading
from jaxreg.io.reading import read_table


def sales(seed=0, n=60):
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "x": random.normal(size=n).round(2),
            "region": np.repeat(["East side", "North", "West"], n // 3),
            "units": random.integers(1, 500, n),
            "y": random.normal(50, 9, n).round(2),
            "note": random.choice(["ok", "late, again", 'said "no"', "a; b"], n),
        }
    )


def read(path, **options):
    table = read_table(path, Reading(**options))
    table.check(list(table.frame))
    return table.frame


def from_text(tmp_path, text, **options):
    (tmp_path / "data.csv").write_text(text, encoding="utf-8")
    return read(tmp_path / "data.csv", **options)


def assert_same(found, expected):
    def values(frame):
        return frame.astype(object).where(frame.notna(), None).to_dict("split", index=False)

    assert values(found) == values(expected)


def as_r_writes(frame, separator, mark=".", corner=False):
    """`write.table`; with an empty `corner` above the row names it is `write.csv`."""

    def cell(value):
        if isinstance(value, str):
            return '"' + value.replace('"', '""' if corner else '\\"') + '"'
        return "NA" if pd.isna(value) else str(value).replace(".", mark)

    rows = [[""] * corner + list(frame)]
    rows += [[str(i), *row] for i, row in enumerate(frame.itertuples(index=False), 1)]
    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


WRITERS = {
    "pandas.csv": lambda t, p: t.to_csv(p),
    "pandas_quoted.csv": lambda t, p: t.to_csv(p, index=False, quoting=csv.QUOTE_ALL),
    "pandas_spaces.txt": lambda t, p: t.to_csv(p, index=False, sep=" "),
    "pandas.xlsx": lambda t, p: t.to_excel(p),
    "pandas.parquet": lambda t, p: t.set_index("x").to_parquet(p),
    "pandas.feather": lambda t, p: t.to_feather(p),
    "pandas.dta": lambda t, p: t.to_stata(p, write_index=False),
    **{f"pandas.csv.{end}": lambda t, p: t.to_csv(p) for end in ("gz", "bz2", "xz", "zip")},
    "pandas.dta.gz": lambda t, p: t.to_stata(p, write_index=False),
    "polars.csv": lambda t, p: pl.from_pandas(t).write_csv(p),
    "polars.parquet": lambda t, p: pl.from_pandas(t).write_parquet(p),
    "polars.arrow": lambda t, p: pl.from_pandas(t).write_ipc(p),
    "write_csv.csv": lambda t, p: p.write_text(as_r_writes(t, ",", corner=True)),
    "write_csv2.csv": lambda t, p: p.write_text(as_r_writes(t, ";", ",", corner=True)),
    "write_table.txt": lambda t, p: p.write_text(as_r_writes(t, " ")),
    "write_table_commas.txt": lambda t, p: p.write_text(as_r_writes(t, " ", ",")),
    "write_table_corner.tsv": lambda t, p: p.write_text('""\t' + as_r_writes(t, "\t")),
    "write_table.tsv": lambda t, p: p.write_text(as_r_writes(t, "\t")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table_is_the_same_whatever_saved_it(tmp_path, name):
    for seed in range(3):
        table = sales(seed)
        table = table.assign(y=table.y.mask(table.index % 7 == seed))
        table = table.assign(note=table.note.mask(table.index % 11 == seed))
        WRITERS[name](table, tmp_path / name)
        assert_same(read(tmp_path / name), table)


def test_aligned_columns_and_numpy_text_are_split_at_spaces(tmp_path):
    table = sales()[["x", "units", "y"]]
    assert_same(from_text(tmp_path, table.to_string(index=False)), table)
    np.savetxt(tmp_path / "data.txt", table, header="x units y")
    assert_same(read(tmp_path / "data.txt"), table)
    assert list(from_text(tmp_path, "home town\nNew York\nOslo\n")) == ["home town"]


def test_a_short_header_without_quotes_is_not_guessed(tmp_path):
    table = sales()[["x", "y"]]
    text = table.to_csv(sep="\t", index_label=False)
    with pytest.raises(jaxreg.DataError, match="key row_names"):
        from_text(tmp_path, text)
    assert_same(from_text(tmp_path, text, row_names=True), table)
    with pytest.raises(jaxreg.DataError, match="keys separator"):
        from_text(tmp_path, "x\n0,5\n1,5\n")
    assert from_text(tmp_path, text, row_names=False).y.tolist() == table.x.tolist()


def test_a_shifted_row_among_trailing_separators_is_refused(tmp_path):
    assert from_text(tmp_path, "x,y\n1,2,\n3,4,\n5,6,\n").y.tolist() == [2, 4, 6]
    with pytest.raises(jaxreg.DataError, match="row 3 has 3 cells"):
        from_text(tmp_path, "x,y\n1,2,\n3,5,4\n5,6,\n")


def test_a_file_without_a_header_is_refused(tmp_path):
    with pytest.raises(jaxreg.DataError, match="row 1 holds numbers"):
        from_text(tmp_path, sales()[["x", "y"]].to_csv(index=False, header=False))


def test_stray_quotes_never_swallow_rows(tmp_path):
    random = np.random.default_rng(0)
    for _ in range(60):
        table = sales().assign(note="ok").sample(frac=1, axis=1, random_state=random)
        first, gap = random.integers(0, 50), random.choice([1, 2, 9, 99])
        for row in {first, first + gap} & set(table.index):
            table.loc[row, "note"] = random.choice(['"', '"urgent'])
        text = table.to_csv(index=False, quoting=csv.QUOTE_NONE, quotechar="'")
        with pytest.raises(jaxreg.DataError, match=f"row {first + 2} "):
            from_text(tmp_path, text)


@pytest.mark.parametrize("note", ["one\ntwo", "a, b, c, d\ne, f, g, h, i, j", "1\n\n2"])
def test_a_cell_may_have_several_lines(tmp_path, note):
    table = sales().replace({"ok": note})
    assert_same(from_text(tmp_path, table.to_csv(index=False)), table)


def test_a_hash_starts_a_comment_but_does_not_hide_a_row(tmp_path):
    assert from_text(tmp_path, "# a\nx,y\n1,2\n# see, it, is\n3,4\n").x.tolist() == [1, 3]
    for text in ("id,y\n#1,2\n#2,3,late\n#3,4\n", "x,y\n1,2\n#N/A,3,late\n3,4\n"):
        with pytest.raises(jaxreg.DataError, match="row 3 has 3 cells"):
            from_text(tmp_path, text)


@pytest.mark.parametrize(
    ("label", "summary"),
    [
        ("Subtotal", "sum"),
        ("{} Total", "sum"),
        ("Total {}", "sum"),
        ("Average", "mean"),
        ("", "sum"),
    ],
)
def test_subtotals_are_refused_until_a_key_settles_them(tmp_path, label, summary):
    table, parts = sales().drop(columns="note"), []
    for region, rows in table.groupby("region"):
        closing = rows.drop(columns="region").agg([summary]).round(2)
        parts += [rows, closing.assign(region=label.format(region))]
    text = pd.concat(parts).to_csv(index=False)
    with pytest.raises(jaxreg.DataError, match=r"row 22 looks like a total.* rows 43, 64\."):
        from_text(tmp_path, text)
    assert_same(from_text(tmp_path, text, totals="skip"), table)
    assert len(from_text(tmp_path, text, totals="keep")) == 63


@pytest.mark.parametrize("label", ["Average", "Mean", ""])
def test_a_last_row_of_means_is_refused_though_its_label_has_no_column(tmp_path, label):
    table = sales()[["x", "y"]]
    text = pd.concat([table, table.agg(["mean"]).set_axis([label])]).to_csv()
    with pytest.raises(jaxreg.DataError, match="row 62 looks like a total or an average"):
        from_text(tmp_path, text)
    assert_same(from_text(tmp_path, text, skip_footer=1), table)


def test_levels_that_are_words_for_totals_are_kept(tmp_path):
    random = np.random.default_rng(0)
    for seed in range(40):
        rating = random.choice(["Good", "Average", "Total loss", "Poor", ""], 60)
        table = sales(seed).assign(rating=rating, flag=random.integers(0, 2, 60))
        columns = ["rating", "flag"] if seed % 2 else list(table)
        assert len(from_text(tmp_path, table[columns].to_csv(index=False))) == 60


def test_a_minus_may_follow_its_number(tmp_path):
    frame = from_text(tmp_path, "x;band\n1.234,5-;20-\n0,4-;30-\n7;20-\n")
    assert frame.to_dict("list") == {"x": [-1234.5, -0.4, 7], "band": ["20-", "30-", "20-"]}


@pytest.mark.parametrize("form", ["{:.1f} kg", "USD {:.2f}", "{:.0f}k"])
def test_numbers_with_units_do_not_become_a_factor(tmp_path, form):
    table = sales()
    with pytest.raises(jaxreg.DataError, match=r"'y', row 2: .* with a unit"):
        from_text(tmp_path, table.assign(y=table.y.map(form.format)).to_csv())
    zones = table.assign(y=table.y.map("Zone {:.0f}".format))
    assert_same(from_text(tmp_path, zones.to_csv()), zones)


def test_a_merged_cell_belongs_to_every_row_that_it_covers(tmp_path):
    table = sales()[["region", "units", "x", "y"]]
    table.set_index(["region", "units"]).to_excel(tmp_path / "data.xlsx", startrow=1)
    book = openpyxl.load_workbook(tmp_path / "data.xlsx")
    book.active["A1"] = "A title across the table"
    book.active.merge_cells("A1:D1")
    book.save(tmp_path / "data.xlsx")
    assert_same(read(tmp_path / "data.xlsx"), table)


def test_the_decimal_key_does_not_change_the_numbers_of_a_workbook(tmp_path):
    pd.DataFrame({"x": [1.234, 5.678]}).to_excel(tmp_path / "data.xlsx", index=False)
    assert read(tmp_path / "data.xlsx", decimal=",").x.tolist() == [1.234, 5.678]


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc"])
def test_the_types_of_a_typed_file_are_believed(tmp_path, write):
    path = tmp_path / ("data.parquet" if write == "write_parquet" else "data.feather")
    columns = {
        "code": ["10", "01", "NA"],
        "kind": pl.Series(["z", "a", "m"], dtype=pl.Categorical),
        "size": pl.Series(["high", "low", "mid"], dtype=pl.Enum(["low", "mid", "high"])),
        "price": [decimal.Decimal("1.25")] * 3,
    }
    getattr(pl.DataFrame(columns), write)(path)
    frame = read(path)
    assert frame.code.tolist() == ["10", "01", "NA"]
    assert frame.code.cat.categories.tolist() == ["01", "10", "NA"]
    assert frame.kind.cat.categories.tolist() == ["a", "m", "z"]
    assert frame["size"].dtype == pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    assert frame.price.dtype == float


def test_stata_labels_make_a_factor_only_if_every_value_has_one(tmp_path):
    labels = {"size": {1: "small", 2: "large"}, "age": {99: "99 or more"}}
    table = pd.DataFrame({"size": [2, 1, 2], "age": [30, 99, 41]})
    table.to_stata(tmp_path / "data.dta", write_index=False, value_labels=labels)
    frame = read(tmp_path / "data.dta")
    assert frame.to_dict("list") == {"size": ["large", "small", "large"], "age": [30, 99, 41]}
    assert frame["size"].cat.categories.tolist() == ["small", "large"]


@pytest.mark.parametrize("name", [name for name in WRITERS if name[-3:] not in "csv txt tsv"])
def test_a_file_that_is_cut_short_is_a_data_error(tmp_path, name):
    WRITERS[name](sales(), path := tmp_path / name)
    content = path.read_bytes()
    for length in (0, 3, 200, len(content) // 2):
        path.write_bytes(content[:length])
        with pytest.raises(jaxreg.DataError, match=name):
            read(path)


def test_an_archive_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name in ("a.csv", "b.csv", "__MACOSX/._a.csv"):
            archive.writestr(name, "x\n1\n")
    (tmp_path / "data.zip").write_bytes(content.getvalue())
    with pytest.raises(jaxreg.DataError, match=r"not 2 \(a.csv, b.csv\)"):
        read(tmp_path / "data.zip")
