"""Headings, tables and notes in the terminal."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from epijax.display import printable
from epijax.report.text import element_name, figure

Section = tuple[str, pd.DataFrame, Iterable[str]]


def print_sections(console: Console, title: str, sections: Iterable[Section]) -> None:
    """Empty tables and notes are left out."""
    console.print(Text(printable(title), "bold"))
    for heading, rows, notes in sections:
        console.print()
        console.print(Text(printable(heading), "bold"))
        if len(rows):
            console.print(_table(rows))
        for note in filter(None, notes):
            console.print(Text(printable(note)))


def _table(rows: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, column in rows.items():
        is_number = pd.api.types.is_numeric_dtype(column)
        heading = Text(printable(name.replace("_", " ")))
        table.add_column(heading, justify="right" if is_number else "left", overflow="fold")
    for row in rows.itertuples(index=False):
        table.add_row(*(Text(printable(cell_text(value))) for value in row))
    return table


def cell_text(value: Any) -> str:
    """A number to four digits, and the start of a list."""
    if isinstance(value, float):
        return "-" if pd.isna(value) else figure(value)
    if isinstance(value, list):
        return ", ".join(map(str, value[:4])) + (", ..." if len(value) > 4 else "")
    return element_name(value)
