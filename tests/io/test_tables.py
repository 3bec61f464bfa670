import csv
import gzip
import io
import zipfile
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import epijax as ej
from epijax.errors import InputError
from epijax.io.columns import Population
from epijax.io.settings import Selector
from epijax.io.tables import as_numbers, read_table
from tests.studies_on_disk import STUDY, write_study

CLEAN = "id,share,home town\n01,0.5,São Paulo\n1,0.25,Köln\nNA,1,Oslo\n"
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"id": str}, keep_default_na=False)
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def table(content, name="people.csv", **options):
        path = tmp_path / name
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, "", **options)

    return table


def assert_clean(table):
    assert table.ids("id", "").tolist() == ["01", "1", "NA"]
    assert table.numbers("share", "").tolist() == [0.5, 0.25, 1]
    assert table.column("home town", "").tolist() == ["São Paulo", "Köln", "Oslo"]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return book


FORMS = {
    "semicolons and decimal commas": SEMICOLONS.replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("0.25", '"0,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-32": CLEAN.encode("utf-32"),
    "gzip": gzip.compress(CLEAN.encode()),
    "sep line": "sep=;\n" + SEMICOLONS,
    "title": "Survey of 2024, by id\n\n" + SEMICOLONS,
    "padded title": "Survey,,\n,,\n" + CLEAN + ",,\n",
    "export details": "Exported by,Ann\nOn,2024-01-01\n\n" + CLEAN,
    "two-row header": "Who,Answers,\n" + CLEAN,
    "comments": "# made by hand, twice, really\n" + CLEAN,
    "letter case": CLEAN.replace("id,share,home town", "ID,Share ,Home_Town"),
    "trailing separators": CLEAN.replace("\n", ",\n").replace("town,", "town"),
    "decomposed accents": CLEAN.replace("ö", "o\u0308").replace("o P", "o\xa0P"),
    "pandas' index": FRAME.to_csv(),
    "write.table": '"id" "share" "home town"\n"1" "01" 0.5 "São Paulo"\n"2" "1" 0.25 "Köln"\n'
    '"3" "NA" 1 "Oslo"\n',
}


@pytest.mark.parametrize("ids", [(), ["id"]])
@pytest.mark.parametrize("form", FORMS)
def test_text_as_people_save_it(read, form, ids):
    assert_clean(read(FORMS[form], ids=ids))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.xlsx", lambda path: FRAME.to_excel(path, startrow=2, startcol=1, index=False)),
        ("a.parquet", FRAME.set_index("id").astype({"share": "float32"}).to_parquet),
        ("a.dta", lambda path: FRAME.rename(columns={"home town": "home_town"}).to_stata(path)),
    ],
)
def test_typed_formats(read, name, save):
    assert_clean(read(save, name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "Total,1.75,\n", "totals or notes .* row 5"),
        (CLEAN + "\nSource: our survey\n", "totals or notes .* row 6"),
        (CLEAN.replace("NA,", "id,share,home town\nNA,"), "1 repeat.* of the header.*row 4"),
        ("7,0.1,Rome\n" + CLEAN, "If row 1 is data"),
        ("id,share,home town\na,01,.5,São Paulo\nb,1,.25,Köln\nc,NA,1,Oslo", "as row names"),
    ],
)
def test_what_is_skipped_or_guessed_is_reported(read, content, message):
    with pytest.warns(UserWarning, match=message):
        assert_clean(read(content, ids=["id"]))


@pytest.mark.parametrize(
    ("content", "ids", "header"),
    [
        ("hhid,state\n1,CA\n2,ID\n3,TX\n", ["id"], ["hhid", "state"]),
        ("a,b,\nx,y,a remark\nz,w,\n", [], ["a", "b", ""]),
        ("By,Ann\nid,a,b\n1,2,3\n", [], ["id", "a", "b"]),
        ("Title\nid,2001,2002\na,2,3\n", [], ["id", "2001", "2002"]),
        ("% female,town\n51,a\n", [], ["% female", "town"]),
        ("id\nAnn Lee\nBo Ray\n", ["id"], ["id"]),
    ],
)
def test_data_is_not_taken_for_the_header(read, content, ids, header):
    assert read(content, ids=ids).header == header


def test_a_person_called_sum_stays(read):
    with pytest.warns(UserWarning, match="'Sum'.*as data"):
        assert len(read("id,age\nAnn,30\nBo,40\nSum,50\n")) == 3


def test_a_named_encoding(read):
    table = read("id\nЮля\n".encode("cp1251"), encoding="cp1251")
    assert table.ids("id", "").tolist() == ["Юля"]


cell = st.text("ab1 ,;|\t\"'\n#é=", max_size=6).map(str.strip)


@settings(max_examples=30)
@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_whatever_the_csv_module_writes_comes_back(read, cells, separator):
    rows = [[f"p{number}", *row] for number, row in enumerate(cells)]
    stream = io.StringIO()
    csv.writer(stream, delimiter=separator).writerows([["id", "x", "y"], *rows])
    assert read(stream.getvalue(), ids=["id"]).cells.tolist() == rows


@settings(max_examples=30)
@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
)
def test_grouped_numbers_keep_their_value(read, cents, marks):
    texts = [f"{one / 100:,.2f}".translate(str.maketrans(",.", marks)) for one in cents]
    table = read("id;x\n" + "".join(f"a;{text}\n" for text in texts))
    assert table.numbers("x", "").tolist() == [one / 100 for one in cents]


@pytest.mark.parametrize(
    ("content", "decimal", "value"),
    [
        ("id,x\na,1.234", None, 1.234),
        ("id;x\na;1.234\nb;0,5", None, 1234),
        ("id;x;y\na;1,234;0,5", None, 1.234),
        ("id;x\na;1.234", ",", 1234),
        ('id,x\na,"1,234"', ".", 1234),
        ("id;x\na;1.234", None, None),
        ("id;x;y\na;1.234;0,5", None, None),
        ('id,x\na,"1,234"', None, None),
    ],
)
def test_a_mark_before_three_digits(read, content, decimal, value):
    table = read(content, decimal=decimal)
    if value is None:
        with pytest.raises(ValueError, match=r"row 2, column 'x'.*could be.*network\.decimal"):
            table.numbers("x", "")
    else:
        assert table.numbers("x", "")[0] == value


def test_numbers_without_a_table_are_never_guessed():
    found = as_numbers(np.array(["1,234", "1.234", "1,2,3", "1_0", "inf"], object))
    np.testing.assert_array_equal(found, [np.nan, 1.234, np.nan, np.nan, np.nan])


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("id,share\n1,0,5\n2,0,7\n", "a.csv", "row names.*decimal commas"),
        ("id,a,b\n1,2\n3,4,5\n", "a.csv", "row 2, has 2 cell"),
        (b"\x80\x04\x95\x05\x00\x00", "a.pkl", "not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "a.csv.gz", "as a packed file"),
        (b"PK\x03\x04 cut short", "a.xlsx", "as an Excel workbook"),
        (b"PAR1\x15 cut short", "a.parquet", "as Parquet"),
        (b"<stata_dta> cut short", "a.dta", "as a Stata file"),
    ],
)
def test_refusals_name_the_cause(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_an_exact_column_name_wins_and_two_near_ones_are_refused(read):
    table = read("x,X,Age,AGE\n1,2,3,4\n")
    assert table.column("X", "").tolist() == ["2"]
    with pytest.raises(ValueError, match="two columns 'age'"):
        table.column("age", "")


def test_sheets_are_found_by_their_columns_or_asked_for(read, tmp_path):
    book = workbook(
        Notes=[["Read me"]], Ties=[["source", "target"], [1, 2]], Who=[["id", "x"], [3, 4]]
    )
    assert read(book.save, "a.xlsx", ids=["id"]).cells.tolist() == [["3", "4"]]
    assert read_table(tmp_path / "a.xlsx#ties", "").cells.tolist() == [["1", "2"]]
    with pytest.raises(ValueError, match=r"sheets 'Ties', 'Who'.*a\.xlsx#Ties"):
        read_table(tmp_path / "a.xlsx", "")


def test_excel_cells_are_read_as_they_show(read):
    book = workbook(A=[["id", "x"], [7, 1.234], [8.0, "0,5"], ["=1+1", 2]])
    book["A"]["A2"].number_format = "000"
    with pytest.warns(UserWarning, match="1 formula.*A4"):
        table = read(book.save, "a.xlsx")
    assert table.ids("id", "").tolist() == ["007", "8", "=1+1"]
    assert table.numbers("x", "").tolist() == [1.234, 0.5, 2]


def edited(book, old, new):
    saved, changed = io.BytesIO(), io.BytesIO()
    book.save(saved)
    with zipfile.ZipFile(saved) as before, zipfile.ZipFile(changed, "w") as after:
        assert old in before.read("xl/worksheets/sheet1.xml")
        for name in before.namelist():
            after.writestr(name, before.read(name).replace(old, new))
    return changed.getvalue()


def test_saved_results_and_a_wrong_dimension(read):
    book = workbook(A=[["id", "x"], ["a", 1], ["b", "=1+1"]])
    assert read(edited(book, b"</f><v />", b"</f><v>2</v>")).cells[1].tolist() == ["b", "2"]
    book["A"]["B3"] = 2
    assert len(read(edited(book, b"A1:B3", b"A1:A2"))) == 2


def test_a_workbook_may_declare_no_entities(read):
    doctype = b'<!DOCTYPE worksheet [<!ENTITY a "b">]><worksheet '
    with pytest.raises(ValueError, match="DOCTYPE"):
        read(edited(workbook(A=[["id"], ["a"]]), b"<worksheet ", doctype))


def test_stata_labels_select_by_text_or_by_number(read):
    frame = pd.DataFrame({"id": [1001.0, 1002, 1003], "caste": [1, 2, 2], "leader": [2, 1, 1]})
    labels = {"caste": {1: "obc", 2: "general"}, "leader": {1: "No", 2: "Yes"}}
    table = read(lambda path: frame.to_stata(path, value_labels=labels), "a.dta")
    people = Population(table.ids("id", ""), table, table)
    assert people.ids.tolist() == ["1001", "1002", "1003"]
    for chosen in "leader", *(Selector(column="caste", values=[one]) for one in ("obc", 1)):
        assert people.select("", chosen).members.tolist() == [True, False, False]


@pytest.mark.parametrize("name", ["a.parquet", "a.dta"])
def test_typed_cells_read_as_text_would(read, name):
    frame = pd.DataFrame(
        {
            "share": np.float32([0.1, np.nan, 7]),
            "kind": pd.Categorical(["x", None, "y"]),
            "day": pd.to_datetime(["1980-02-03", None, "1981-01-01"]),
            "id": ["a", "b", "c"],
        }
    )
    parquet = partial(frame.to_parquet, row_group_size=2)
    table = read(parquet if "parquet" in name else partial(frame.to_stata, write_index=False), name)
    expected = [["0.1", "x", "1980-02-03", "a"], ["", "", "", "b"], ["7", "y", "1981-01-01", "c"]]
    assert table.cells.tolist() == expected


def test_parquet_periods_are_not_their_counts_from_1970(read):
    frame = pd.DataFrame({"id": [1, 2], "year": pd.PeriodIndex(["2020", None], freq="Y")})
    assert read(frame.to_parquet, "a.parquet").column("year", "").tolist() == ["2020", ""]


def test_parquet_keeps_long_ids_beside_a_gap_and_a_counting_index(read):
    frame = pd.DataFrame({"friend": pd.array([2**53 + 1, None], "Int64")})
    frame.index = pd.RangeIndex(5, 7, name="id")
    assert read(frame.to_parquet, "a.parquet").cells.tolist() == [["5", str(2**53 + 1)], ["6", ""]]


@pytest.mark.parametrize(
    "saved",
    [
        STUDY.encode("utf-8-sig"),
        STUDY.replace("\n", "\r\n").encode("utf-16"),
        STUDY.replace("\n", "\r"),
        STUDY.replace(" = ", "\xa0= "),
    ],
    ids=["marked", "UTF-16", "old Mac", "no-break spaces"],
)
def test_study_files_as_people_save_them(tmp_path, saved):
    clean = ej.load_study(write_study(tmp_path)).settings
    assert ej.load_study(write_study(tmp_path, saved)).settings == clean


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("cell", ["é", "ÀÉ", "“q”", "李", "1"])
def test_very_short_files(read, codec, cell):
    assert read(f"id\n{cell}".encode(codec)).cells.tolist() == [[cell]]


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_its_mark_is_not_misread(read, codec):
    with pytest.raises(InputError, match="Save it as CSV in UTF-8"):
        read("id\n李".encode(codec))


def test_eight_bytes_of_windows_text_are_not_utf_16(read):
    assert read("id\nJosé\n".encode("cp1252")).cells.tolist() == [["José"]]


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("id\nJosé\n".encode("utf-8-sig") + b"don\x92t\n", None),
        ("id\nJosé\n".encode() + b"don\x92t\n", "utf-8"),
        ("id\n田中\n①\n".encode("cp932"), "shift_jis"),
        ("id\nAnn\n".encode("utf-16")[:-1], None),
    ],
    ids=["a mark", "UTF-8 by name", "another code page", "cut short"],
)
def test_no_encoding_is_guessed_where_the_known_one_fails(read, content, encoding):
    with pytest.raises(InputError, match=r"Save it .*in UTF-8"):
        read(content, encoding=encoding)
