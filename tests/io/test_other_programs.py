"""Tables from SPSS, SAS, R and Excel's rarer forms."""

import bz2
import io
import lzma
import struct
import sys
import zipfile

import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata

from epijax.errors import InputError
from epijax.io.tables import read_table

FRAME = pd.DataFrame(
    {"id": [1.0, 2, 3], "town": ["Köln", "Oslo", "Rome"], "x": [0.5, None, 2]}
).astype({"town": object})
CELLS = [["1", "Köln", "0.5"], ["2", "Oslo", ""], ["3", "Rome", "2"]]


@pytest.mark.parametrize("form", ["sav", "xport", "por"])
def test_spss_and_sas(tmp_path, form):
    frame = FRAME.replace("Köln", "Bonn") if form == "por" else FRAME
    getattr(pyreadstat, f"write_{form}")(frame, tmp_path / "data")
    table = read_table(tmp_path / "data", "")
    assert table.column("town", "").tolist() == frame["town"].tolist()
    assert table.cells[:, ::2].tolist() == [row[::2] for row in CELLS]


def test_spss_labels_and_codes_for_missing(tmp_path):
    options = {"variable_value_labels": {"id": {1: "one"}}, "missing_ranges": {"x": [2]}}
    pyreadstat.write_sav(FRAME, tmp_path / "a.sav", **options)
    table = read_table(tmp_path / "a.sav", "")
    assert table.column("id", "").tolist() == ["one", "2", "3"]
    assert table.ids("id", "").tolist() == ["1", "2", "3"]
    assert table.column("x", "").tolist() == ["0.5", "", ""]


@pytest.mark.parametrize("packing", [lzma, bz2])
def test_r_data(tmp_path, packing):
    path, ties = tmp_path / "a.rda", pd.DataFrame({"source": [1], "target": [2]})
    rdata.write_rda(
        path, {"people": FRAME.astype({"town": "category"}), "ties": ties}, compression=None
    )
    path.write_bytes(packing.compress(path.read_bytes()))
    assert read_table(path, "", ids=["id"]).cells.tolist() == CELLS
    assert read_table(tmp_path / "a.rda#ties", "").cells.tolist() == [["1", "2"]]
    with pytest.raises(InputError, match="'people', 'ties'"):
        read_table(path, "")
    rdata.write_rds(path, FRAME.set_index("town"))
    assert read_table(path, "").column("", "").tolist() == ["Köln", "Oslo", "Rome"]


def test_the_extra_is_named(tmp_path, monkeypatch):
    pyreadstat.write_sav(FRAME, tmp_path / "a.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"SPSS.*epijax\[surveys\]"):
        read_table(tmp_path / "a.sav", "")


def test_strict_open_xml(tmp_path):
    FRAME.to_excel(usual := io.BytesIO(), index=False, startrow=1)
    with zipfile.ZipFile(usual) as before, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as after:
        for name in before.namelist():
            content = before.read(name)
            for part in b"spreadsheetml", b"officeDocument":
                old = b"schemas.openxmlformats.org/" + part + b"/2006"
                content = content.replace(old, b"purl.oclc.org/ooxml/" + part)
            after.writestr(name, content)
    table = read_table(tmp_path / "a.xlsx", "")
    assert (table.cells.tolist(), table.rows.tolist()) == (CELLS, [3, 4, 5])


def test_merged_cells_hold_their_value_throughout(tmp_path):
    book = openpyxl.Workbook()
    rows = (
        ["Survey"],
        ["id", "Answers"],
        [None, "home", "work"],
        [1, "north", "mill"],
        [2],
        [3, "farm"],
    )
    for row in rows:
        book.active.append(row)
    for cells in "A1:C1", "A2:A3", "B2:C2", "B4:B5", "B6:C6":
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", "", ids=["id"])
    assert table.header == ["id", "home", "work"]
    assert table.cells.tolist() == [
        ["1", "north", "mill"],
        ["2", "north", ""],
        ["3", "farm", "farm"],
    ]


def numbers(*values):
    return struct.pack(f">{len(values)}i", *values)


def r_object(kind, count, body, **attributes):
    """In R's serialisation, as saveRDS(compress=FALSE) writes it."""
    flags = kind | 0x200 * bool(attributes) | 0x100 * ("class" in attributes)
    pairs = [numbers(0x402, 1) + r_text(name) + value for name, value in attributes.items()]
    return numbers(flags, count) + body + b"".join([*pairs, numbers(254)] if pairs else [])


def r_text(text):
    return numbers(0x40009, len(text)) + text.encode()


def r_texts(*texts, **attributes):
    return r_object(16, len(texts), b"".join(map(r_text, texts)), **attributes)


def r_integers(*values, **attributes):
    return r_object(13, len(values), numbers(*values), **attributes)


def r_list(*items, **attributes):
    return r_object(19, len(items), b"".join(items), **attributes)


def r_frame(row_names, **columns):
    about = {"class": r_texts("data.frame"), "row.names": r_integers(*row_names)}
    return r_list(*columns.values(), names=r_texts(*columns), **about)


LONG = struct.pack(">3q", 9876543210, -5, -(2**63))
LABELS = {"labels": r_integers(1, 2, names=r_texts("m", "f")), "class": r_texts("haven_labelled")}
TABLE = {"dim": r_integers(2, 2), "class": r_texts("table")}


@pytest.mark.parametrize(
    ("saved", "rows"),
    [
        (
            r_frame(
                [1, 2, 3],
                id=r_object(14, 3, LONG, **{"class": r_texts("integer64")}),
                x=r_integers(1, 2, 3),
            ),
            [["id", "x"], ["9876543210", "1"], ["-5", "2"], ["", "3"]],
        ),
        (
            r_frame([104, 101], sex=r_integers(2, 1, **LABELS)),
            [["", "sex"], ["104", "f"], ["101", "m"]],
        ),
        (
            r_frame(
                [1, 2],
                x=r_integers(1, 99, na_values=r_integers(99)),
                z=r_integers(5, 6, dim=r_integers(2, 1)),
            ),
            [["x", "z"], ["1", "5"], ["", "6"]],
        ),
        (r_texts(*"abbc", dim=r_integers(2, 2)), [["V1", "V2"], ["a", "b"], ["b", "c"]]),
        (
            r_texts(
                *"abbc", dim=r_integers(2, 2), dimnames=r_list(numbers(254), r_texts("from", "to"))
            ),
            [["from", "to"], ["a", "b"], ["b", "c"]],
        ),
        (
            r_integers(
                1,
                0,
                1,
                1,
                **TABLE,
                dimnames=r_list(r_texts(*"ab"), r_texts(*"bc"), names=r_texts("", "")),
            ),
            [["", "a", "b", "c"], ["a", "0", "1", "1"], ["b", "0", "0", "1"], ["c", "0", "0", "0"]],
        ),
    ],
    ids=[
        "integer64",
        "labels and row names",
        "codes and a matrix",
        "character matrix",
        "with names",
        "table",
    ],
)
def test_what_r_keeps_in_attributes(tmp_path, saved, rows):
    (tmp_path / "a.rds").write_bytes(b"X\n" + numbers(3, 0x40300, 0x30500, 5) + b"UTF-8" + saved)
    table = read_table(tmp_path / "a.rds", "")
    assert [table.header, *table.cells.tolist()] == rows


def test_pajeks_partitions_and_vectors_are_columns(load):
    project = (
        "*Network a.net\n*Vertices 3\n*Arcs\n1 2\n*Partition C:\\data\\sex.clu (3)\n*Vertices 3\n"
        "1\n2\n2\n*Vector age.vec\n*Vertices 3\n0.25\n0.5\n0.75\n"
    )
    people = {"resistivity": "age", "groups.women": {"column": "sex", "values": [2]}}
    scenario = load(project, "a.paj", people=people)
    assert scenario.resistivity.tolist() == [0.25, 0.5, 0.75]
    assert scenario.members("women").tolist() == [False, True, True]
