"""Tables that name people: who adopted, who was paid, and who may be introduced."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from epijax.base.checks import NON_NEGATIVE, Domain, checked
from epijax.errors import InputError, listing
from epijax.io import output
from epijax.io.formats.cells import clean, whole
from epijax.io.tables import Table, read_table
from epijax.model.scenario import Scenario, names_of

_READER = "the format"  # what messages say needs a column


class Adopters(NamedTuple):
    """Who has adopted, and when."""

    steps: np.ndarray  # (people,) infinite for not yet
    has_steps: bool = True  # False if they had to be assumed
    cautions: tuple[str, ...] = ()

    @property
    def latest(self) -> int:
        """The step of the last adoption."""
        return int(self.steps.max(where=np.isfinite(self.steps), initial=0))

    def by(self, step: int) -> np.ndarray:
        """(people,) who had adopted by a step."""
        return self.steps <= step


def read_adoption(given: Any, scenario: Scenario, step: int) -> Adopters:
    """The seeds, and those in a table of `person` and `step`."""
    is_seed = np.asarray(scenario.seeds) == 1
    steps = np.where(is_seed, 0, np.inf)
    if given is None and step > 0:
        raise InputError("Give observed, the adopters so far, even if it lists only the seeds.")
    if given is None:
        return Adopters(steps)
    if isinstance(given, Mapping | pd.Series):
        given = pd.DataFrame(list(given.items()), columns=["person", "step"])
    table = as_table("observed", given, "person", "step")
    people = people_in(table, scenario)
    refuse(table, pd.Index(people).duplicated(), "person", "is listed twice. Keep one row")
    if not table.has("step"):
        if len(table.header) > 1:
            table.column("step", _READER)  # which says what is there instead
        steps[people] = np.minimum(steps[people], max(step, 1))
        caution = (
            "observed has no column step, so all are taken to have adopted just now, and little is "
            "learned of those who held out. Add each adopter's step."
        )
        return Adopters(steps=steps, has_steps=False, cautions=(caution,))
    has_adopted = table.column("step", _READER) != ""
    refuse(table, ~has_adopted & is_seed[people], "person", "is a seed, with no step. Give 0")
    table = table.subset(has_adopted)
    people = people[has_adopted]
    when = whole_steps(table, step + 2, "Give the step of adoption, or a later step for this round")
    fault = "is at odds with the study's seeds, who are those of step 0. Correct one of them"
    refuse(table, (when == 0) != is_seed[people], "step", fault)
    steps[people] = when
    return Adopters(steps)


def read_payments(given: Any, scenario: Scenario, step: int) -> np.ndarray:
    """(step, people) the money paid in the rounds before a step."""
    amounts = np.zeros((step, scenario.people))
    if given is None:
        return amounts
    for source in given if isinstance(given, list | tuple) else [given]:
        table = as_table("paid", source, "person", "step", "amount")
        people = people_in(table, scenario)
        when = whole_steps(table, step, "Give only the payments before this round's step")
        is_in_earlier_table = amounts[when, people] > 0
        repeats = pd.MultiIndex.from_arrays([people, when]).duplicated() | is_in_earlier_table
        refuse(table, repeats, "person", "repeats an earlier row's person and step. Add them up")
        amounts[when, people] = numbers_in(table, "amount")
    return amounts


def as_table(name: str, given: Any, *columns: str) -> Table:
    """A file, or a DataFrame read by the same rules. One without rows needs no `columns`."""
    if isinstance(given, str | os.PathLike):
        return read_table(Path(given), f"Give a table for {name}.")
    if not isinstance(given, pd.DataFrame):
        raise InputError(f"{name} is a {type(given).__name__}. Give a DataFrame or a file's path.")
    given = given if len(given) else pd.DataFrame(columns=[*columns])
    texts = [
        ["" if pd.isna(cell) is True else clean(str(cell)) for cell in column]
        for _, column in given.items()
    ]
    cells = np.array(texts, object).reshape(given.shape[::-1]).T
    return Table(name, [*map(str, given)], cells, np.arange(len(given)))


def positions_by_text(scenario: Scenario) -> dict[str, int]:
    """Each person's place, by their label as it is saved and read back."""
    positions: dict[str, int] = {}
    for place, label in enumerate(names_of(scenario)):
        text = clean(output.as_text(str(label)))
        if not text or positions.setdefault(text, place) != place:
            raise InputError(
                f"The label {label!r} is blank or the same as another when written as text, so a "
                "file cannot name that person. Relabel them."
            )
    return positions


def people_in(table: Table, scenario: Scenario, column: str = "person") -> np.ndarray:
    """The places of those whom a column names."""
    positions = positions_by_text(scenario)
    # A spreadsheet may have taken the apostrophe off.
    cells = [output.as_text(cell) for cell in table.ids(column, _READER)]
    places = np.array([positions.get(cell, positions.get(whole(cell), -1)) for cell in cells], int)
    remedy = f"Use its labels, which begin {listing(names_of(scenario)[:3])}"
    refuse(table, places < 0, column, f"names nobody in this scenario. {remedy}")
    return places


def whole_steps(table: Table, stop: int, remedy: str) -> np.ndarray:
    """The column `step`, which lies below `stop`."""
    when = numbers_in(table, "step")
    fault = f"is not a whole number from 0 to {stop - 1}" if stop else "is not before step 0"
    refuse(table, (when % 1 != 0) | (when >= stop), "step", f"{fault}. {remedy}")
    return when.astype(int)


def numbers_in(table: Table, name: str, domain: Domain = NON_NEGATIVE) -> np.ndarray:
    """A column, if it lies in the domain."""
    return checked(
        name, table.numbers(name, _READER), domain, lambda at: f"in {table.place(at, name)}"
    )


def refuse(table: Table, faulty: np.ndarray, column: str, fault: str) -> None:
    """Name the first faulty row, if there is one."""
    if faulty.any():
        row = int(faulty.argmax())
        cell = table.column(column, _READER)[row]
        raise InputError(f"{table.place(row, column)} holds {cell!r}, which {fault}.")
