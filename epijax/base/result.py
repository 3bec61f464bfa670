"""What every result has, and how its sections show in Python, Jupyter, a terminal and a page."""

import html
import io
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from epijax.base.text import element_name, figure, printable

PLAIN_WIDTH = 110  # of text that goes to no terminal


class Section(NamedTuple):
    """A heading, a short table whose index is not shown, and notes. Empty ones are left out."""

    heading: str
    table: pd.DataFrame = pd.DataFrame()
    notes: Sequence[str] = ()


class Result(ABC):
    """What a study or an audit found.

    Attributes:
        cautions: Each reason to doubt it, in words, with its remedy.
    """

    if TYPE_CHECKING:  # fields in some results, and properties in others

        @property
        def table(self) -> pd.DataFrame: ...

        @property
        def cautions(self) -> tuple[str, ...]: ...

    @property
    def trusted(self) -> bool:
        """Whether there is no caution."""
        return not self.cautions

    def to_pandas(self) -> pd.DataFrame:
        """A copy of the main table."""
        return self.table.copy()

    @abstractmethod
    def _sections(self) -> list[Section]:
        """The findings, without the cautions. They name no flag of the command line."""

    def __repr__(self) -> str:
        from rich.console import Console  # slow to import

        text = io.StringIO()
        print_sections(
            Console(file=text, width=PLAIN_WIDTH, force_terminal=False, force_jupyter=False),
            sections_of(self),
        )
        return text.getvalue().strip()

    def _repr_html_(self) -> str:
        # The classes keep Jupyter from reading $x$ in a name as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{as_html(sections_of(self))}</div>'


def sections_of(result: Result) -> list[Section]:
    """The findings, and then any cautions."""
    doubts = [Section("NOT TRUSTED", notes=result.cautions)] if result.cautions else []
    return [*result._sections(), *doubts]


def fields_of(result: Result, keys: str) -> dict[str, Any]:
    """What a JSON summary holds: the attributes that `keys` lists, and the verdict."""
    return {key: getattr(result, key) for key in (*keys.split(), "trusted", "cautions")}


def print_sections(console: Any, sections: Iterable[Section]) -> None:
    """On a console of the library rich."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    for heading, rows, notes in sections:
        console.print(Text(f"\n{printable(heading)}", "bold"))
        if len(rows):
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
            for name, column in zip(_headings(rows), rows.dtypes, strict=True):
                side: Any = "right" if pd.api.types.is_numeric_dtype(column) else "left"
                table.add_column(Text(name), justify=side, overflow="fold")
            for row in _cells(rows):
                table.add_row(*map(Text, row))
            console.print(table)
        for note in filter(None, notes):
            console.print(Text(printable(note)), soft_wrap=not console.is_terminal)


def as_html(sections: Iterable[Section]) -> str:
    """The same sections for a notebook or a page."""
    parts = []
    for heading, rows, notes in sections:
        parts.append(f"<h3>{html.escape(printable(heading))}</h3>")
        if len(rows):
            table = pd.DataFrame(_cells(rows), columns=_headings(rows))
            parts.append(f'<div class="wide">{table.to_html(index=False, border=0)}</div>')
        parts += [f'<p class="note">{html.escape(printable(note))}</p>' for note in notes if note]
    return "\n".join(parts)


# pandas leaves these, which LaTeX's default fonts print as other characters.
_LATEX_SIGNS = str.maketrans({"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"})


def as_latex(rows: pd.DataFrame) -> str:
    """A `tabular` with the rules of booktabs. Braces keep a leading [ or * from being an option."""
    sides = "".join("r" if pd.api.types.is_numeric_dtype(one) else "l" for one in rows.dtypes)
    styled = pd.DataFrame(_cells(rows), columns=_headings(rows)).style.hide()
    styled = styled.format("{{{}}}", escape="latex").format_index(escape="latex", axis=1)
    return styled.to_latex(column_format=sides, hrules=True).translate(_LATEX_SIGNS)


def _headings(rows: pd.DataFrame) -> list[str]:
    return [printable(str(name).replace("_", " ")) for name in rows]


def _cells(rows: pd.DataFrame) -> list[list[str]]:
    return [[printable(_cell(value)) for value in row] for row in rows.itertuples(index=False)]


def _cell(value: Any) -> str:
    """A number to four digits, and the start of a list."""
    if isinstance(value, float):
        return "-" if pd.isna(value) else figure(value)
    if isinstance(value, list):
        return ", ".join(map(str, value[:4])) + (", ..." if len(value) > 4 else "")
    return element_name(value)
