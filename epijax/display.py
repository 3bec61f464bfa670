"""How results show, with users' text kept as text."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd


def _number(value: float) -> str:
    return f"{value:,.1f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"


_STYLE: dict[str, Any] = {"float_format": _number, "max_rows": 24, "na_rep": "-"}


# Spaces and joiners that ordinary French, Japanese or Persian names hold.
_HARMLESS = "\xa0\u2009\u202f\u3000\u200c\u200d"


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would otherwise obey."""
    return "".join(
        char if char.isprintable() or char in _HARMLESS else ascii(char)[1:-1] for char in text
    )


class Result(ABC):
    """Shows as tables, in a notebook and in a terminal."""

    if TYPE_CHECKING:  # a field in most results, and a property in some

        @property
        def table(self) -> pd.DataFrame: ...

    def to_pandas(self) -> pd.DataFrame:
        """A copy of the main table."""
        return self.table.copy()

    @abstractmethod
    def _summary(self) -> tuple[str, Iterable[str]]:
        """A title, and the notes below the table."""

    def _shown_tables(self) -> list[pd.DataFrame]:
        return [self.to_pandas()]

    def __repr__(self) -> str:
        title, notes = self._summary()
        tables = [table.to_string(**_STYLE) for table in self._shown_tables() if len(table)]
        lines = [title, *"\n\n".join(tables).split("\n"), *filter(None, notes)]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        title, notes = self._summary()
        tables = "".join(table.to_html(**_STYLE) for table in self._shown_tables() if len(table))
        words = "".join(f"<p>{html.escape(note)}</p>" for note in notes if note)
        # The classes keep Jupyter from reading $x$ in a name as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><strong>{html.escape(title)}</strong>'
            f"</p>{tables}{words}</div>"
        )
