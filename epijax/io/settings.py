"""The keys of a study file, and one clear message for the first that is wrong."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from epijax.base import limits
from epijax.errors import InputError, suggest
from epijax.io.formats.cells import folded
from epijax.io.formats.files import decode, read_bytes, unix_lines
from epijax.model.graphs import Direction
from epijax.model.scenario import PER_PERSON

FORMAT_VERSION = 1

T = TypeVar("T", bound="Section")


class Section(BaseModel):
    """A table of the study file."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"{given!r} is not a table. Write it as [name] with keys below.")
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"There is no key {key!r}. {suggest(key, cls.model_fields)}")
        return given


def _form(given: Any) -> str:
    """Which of a key's forms is meant, so that the error concerns that form alone."""
    if isinstance(given, BaseModel):
        given = given.model_dump(exclude_none=True)
    if isinstance(given, dict):
        return "<draw>" if "distribution" in given else "<table>"
    if isinstance(given, list):
        return "<tables>" if any(isinstance(one, dict | BaseModel) for one in given) else "<list>"
    return "<text>" if isinstance(given, str) else "<number>"


def _one_of(forms: str) -> Discriminator:
    return Discriminator(_form, custom_error_type="form", custom_error_message=f"Give {forms}")


Range = Annotated[list[float], Field(min_length=2, max_length=2)]
Cell = Annotated[
    Annotated[str, Tag("<text>")] | Annotated[int | float | bool, Tag("<number>")],
    _one_of("text or a number"),
]


class Selector(Section):
    """The people whose cell in a column is one of `values`, or lies between `min` and `max`."""

    column: str
    values: Annotated[list[Cell], Field(min_length=1)] | None = None
    min: float | None = None
    max: float | None = None
    missing: Literal["outside", "unknown"] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.values is not None and (self.min, self.max) != (None, None):
            raise ValueError("Give either values, or min and max.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max. Swap them.")
        return self


def selectors_in(given: Any) -> list[Selector]:
    """Those of a selection. A list of ids has none."""
    if isinstance(given, str):
        return [Selector(column=given)]
    parts = given if isinstance(given, list) else [given]
    return [part for part in parts if isinstance(part, Selector)]


class Columns(Section):
    """A column, or a weighted sum of columns, rescaled to `range` if that is given."""

    column: str | None = None
    columns: Annotated[dict[str, float], Field(min_length=1)] | None = None
    range: Range | None = None
    missing: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.column is None) == (self.columns is None):
            raise ValueError("Give one of column, columns and distribution.")
        return self


class Draw(Section):
    """Values drawn at random within `range`."""

    distribution: Literal["uniform", "normal", "beta"]
    range: Range = Field(default_factory=lambda: [0.0, 1.0])
    mean: float | None = None
    sd: Annotated[float, Field(gt=0)] | None = None
    a: Annotated[float, Field(gt=0)] | None = None
    b: Annotated[float, Field(gt=0)] | None = None
    random_seed: Annotated[int, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed = {"uniform": [], "normal": ["mean", "sd"], "beta": ["a", "b"]}[self.distribution]
        if [key for key in ("mean", "sd", "a", "b") if getattr(self, key) is not None] != needed:
            keys = ", ".join([*needed, "range"])
            raise ValueError(f"A {self.distribution} distribution takes {keys} and random_seed.")
        if self.range[0] >= self.range[1]:
            raise ValueError("range must rise. Give [low, high].")
        return self


Selection = Annotated[
    Annotated[str, Tag("<text>")]
    | Annotated[list[Cell], Tag("<list>")]
    | Annotated[Selector, Tag("<table>")]
    | Annotated[list[Selector], Tag("<tables>")],
    _one_of("a 0/1 column's name, a list of ids, or a selector such as {column='age', min=65}"),
]
_Values = (
    Annotated[float, Tag("<number>")]
    | Annotated[str, Tag("<text>")]
    | Annotated[Columns, Tag("<table>")]
    | Annotated[Draw, Tag("<draw>")]
)
_VALUES = "a number, a column's name, or a table with column, columns or distribution"
PerPerson = Annotated[_Values, _one_of(_VALUES)]
_PerPersonOrStep = Annotated[
    _Values | Annotated[list[float], Field(min_length=1), Tag("<list>")],
    _one_of(f"a list with a number for each step, {_VALUES}"),
]
PerGroup = Annotated[
    Annotated[float, Tag("<number>")] | Annotated[dict[str, float], Tag("<table>")],
    _one_of("a number, or a table with a number for each group"),
]

PerStep = Annotated[
    Annotated[float, Tag("<number>")] | Annotated[list[float], Tag("<list>")],
    _one_of("a number, or a list with a number for each step"),
]

_Name = Annotated[str, Tag("<text>")]
_Names = Annotated[list[str], Field(min_length=1), Tag("<list>")]
_Position = Annotated[int, Field(ge=1), Tag("<number>")]
_COLUMN = "a column's name, or its number in a file with no header"
Column = Annotated[_Name | _Position, _one_of(_COLUMN)]
_Columns = Annotated[list[Column], Field(min_length=1), Tag("<list>")]

_Step = Annotated[
    _Name | Annotated[int, Field(ge=0), Tag("<number>")], _one_of("a step, or a column's name")
]
_OF_ALL_LAYERS = "nodes", "id", "wave_starts", "layers", "confirmed"

_Rows = Annotated[
    Annotated[Selector, Tag("<table>")]
    | Annotated[list[Selector], Tag("<tables>")]
    | Annotated[list[Selector], Tag("<list>")],
    _one_of("a selector such as {column='wave', values=[1]}, or a list of them"),
]


class Confirmed(Section):
    """What the checks of a network would ask about, and is right as it stands."""

    people: list[Cell] = Field(default_factory=list)
    headings: list[str] = Field(default_factory=list)
    merged: list[str] = Field(default_factory=list)
    values: dict[str, list[Cell]] = Field(default_factory=dict)


class NetworkSection(Section):
    """The files, and what their columns mean."""

    # These depend on the file of ties, so a layer with its own file needs its own.
    OF_A_FILE: ClassVar = frozenset(
        {"source", "target", "weight", "relation", "relations", "wave", "where", "missing", "split"}
    )

    edges: str = ""  # only if each layer has its own
    direction: Direction
    nodes: str | None = None
    id: Column = "id"
    within: Annotated[_Name | _Names, _one_of("a column's name, or a list")] | None = None
    source: Column = "source"
    target: Annotated[_Name | _Position | _Columns, _one_of(f"{_COLUMN}, or a list")] = "target"
    weight: Column | None = None
    credibility: Column | None = None
    relation: Annotated[_Name | _Names, _one_of("a relation's name, or a list")] | None = None
    relations: Annotated[_Name | _Names, _one_of("a column's name, or a list")] | None = None
    name: str | None = None
    first_step: _Step | None = None
    last_step: _Step | None = None
    wave: str | None = None
    wave_starts: dict[str, int] | None = None
    layers: Annotated[list[dict[str, Any]], Field(min_length=1)] | None = None
    where: _Rows | None = None
    missing: list[Cell] | None = None
    split: str | None = None
    unknown_ids: Literal["refuse", "drop"] | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    confirmed: Confirmed | None = None

    @property
    def confirmations(self) -> Confirmed:
        """`confirmed`, which is empty if the file has none."""
        return self.confirmed or Confirmed()

    @property
    def communities(self) -> list[str]:
        """The columns that `within` names."""
        names = [self.within] if isinstance(self.within, str) else self.within or []
        return [name for name in names if name]

    @property
    def selectors(self) -> list[Selector]:
        """Those of `where`."""
        return selectors_in(self.where)

    def each_layer(self) -> list["NetworkSection"]:
        """This table with the keys of each of its layers in place of its own; or else itself."""
        if self.layers is None:
            return [self]
        shared = self.model_dump(exclude_unset=True, exclude={"layers"})
        return [
            validate(NetworkSection, shared | layer, f"layer {number}")
            for number, layer in enumerate(self.layers, start=1)
        ]

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.layers is None and not self.edges:
            raise ValueError('edges is missing. Name the file of ties, as in edges = "edges.csv".')
        for key in (key for layer in self.layers or () for key in layer if key in _OF_ALL_LAYERS):
            raise ValueError(f"{key} holds for all the layers. Give it in [network] itself.")
        if self.name is not None and self.relations is not None:
            raise ValueError("name and relations both give the ties' relation. Give one.")
        columns = self.relations, self.wave, self.first_step, self.last_step
        if isinstance(self.target, list) and any(isinstance(one, str | list) for one in columns):
            raise ValueError(
                "Columns of nominations take no column of relations, waves or steps. Give a table "
                "in network.layers for each question or wave."
            )
        self.each_layer()  # which checks them
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        targets = self.target if isinstance(self.target, list) else [self.target]
        if any(isinstance(self.source, int) != isinstance(one, int) for one in targets):
            raise ValueError("Give source and target both by name, or both by number.")
        if isinstance(self.target, list) and (self.weight, self.credibility) != (None, None):
            raise ValueError("Columns of nominations take no weight or credibility. List the ties.")
        homes = self.communities
        names = [folded(str(one)) for one in (self.id, self.source, *targets)]
        for at, home in enumerate(homes):
            if folded(home) in (*names, *map(folded, homes[:at])):
                raise ValueError(f"{home!r} is named twice. In within, give only the communities.")
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(
                f'There is no encoding {self.encoding!r}. Give one such as "cp1252" or "shift_jis".'
            ) from None
        return self


class PeopleSection(Section):
    """Who is studied, who adopts first, and each person's numbers."""

    seeds: Selection
    resistivity: PerPerson
    reliability: PerPerson = 1.0
    responsiveness: PerPerson = -1.0
    where: Selection | None = None


class BiasSection(Section):
    """The arguments of `Bias`."""

    factor: PerGroup = 0.5
    solidarity: PerGroup = 1.0


class DynamicsSection(Section):
    """A mechanism of spreading, and the arguments of its class in `epijax.dynamics`."""

    kind: str
    exposure: Literal["share", "count"] | None = None
    level: _PerPersonOrStep | None = None
    slope: PerPerson | None = None
    response: PerPerson | None = None
    chance: PerPerson | None = None
    by_adopters: PerPerson | None = None
    by_others: PerPerson | None = None
    join: PerPerson | None = None
    informed: Selection | None = None
    seeds: Selection | None = None
    wins_ties: bool | None = None
    inner: "DynamicsSection | None" = None
    rival: "DynamicsSection | None" = None


class RuleSection(Section):
    """The arguments of `Sampled`."""

    noise: Annotated[float, Field(gt=0)] | None = None
    spontaneous: float | None = None


class PolicySection(Section):
    """The kind of policy, and the arguments of `LQR` or `MPC`."""

    kind: Literal["lqr", "mpc", "none"]
    tracking_weight: PerPerson = 1.0
    input_weight: PerPerson = 1.0
    horizon: int = 10
    margin: float = 0.005
    allow_negative: bool = False
    budget: float | None = None
    objective: str | float | None = None
    noise: float | None = None
    spend_gap: float | None = None
    effort: float | None = None


class PlanSection(Section):
    """Prices and caps, in the user's money, and the column of categories for flat offers."""

    price: PerPerson | None = None
    person_cap: PerPerson | None = None
    step_cap: PerStep | None = None
    categories: str | None = None


class RunSettings(Section):
    """The keys that do not depend on files."""

    title: str | None = None
    steps: Annotated[int, Field(ge=1)] = 20
    shuffles: Annotated[int, Field(ge=0)] = 200
    random_seed: Annotated[int, Field(ge=0)] = 0
    parameters: dict[str, float] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _limit_steps(self) -> Self:
        limits.STEPS.check(self.steps, "steps")
        return self


class Settings(RunSettings):
    """A whole study file."""

    version: Literal[1] = 1
    network: NetworkSection
    people: PeopleSection
    groups: dict[str, Selection] = Field(default_factory=dict)
    bias: BiasSection | None = None
    dynamics: DynamicsSection | None = None
    rule: RuleSection | None = None
    policy: PolicySection = PolicySection(kind="none")
    plan: PlanSection | None = None

    @model_validator(mode="after")
    def _limit_groups(self) -> Self:
        limits.GROUPS.check(len(self.groups), "[groups]")
        return self


def read_settings(path: Path, overrides: Mapping[str, Any]) -> Settings:
    """Read a study file, and override some of its dotted keys or parameter paths."""
    content = read_bytes(path, "Give the path of a study file.", limits.STUDY_BYTES)
    given = _parse(unix_lines(decode(content, path)), path)
    version = given.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has version {version}, which is newer than epijax. Upgrade it.")
    for key, value in overrides.items():
        override(given, key, value)
    return validate(Settings, given, f"{path} with --set" if overrides else str(path))


def _parse(text: str, path: Path) -> dict[str, Any]:
    # No-break spaces come with text copied from a web page. Inside quotes they may be meant.
    for attempt in text, text.replace("\xa0", " "):
        try:
            return tomllib.loads(attempt)
        except (ValueError, RecursionError) as error:
            fault = str(error)
    number = re.search(r"at line (\d+)", fault)
    line = text.split("\n")[int(number[1]) - 1].strip() if number else ""
    remedy = next((hint for sign, hint in _SYNTAX.items() if re.search(sign, line)), "Correct it.")
    shown = f", in {line[:80]!r}" if line else ""
    raise InputError(f"{path} is not valid TOML: {fault}{shown}. {remedy}")


def override(given: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key or a parameter path, as `--set` does."""
    if "[" in key:
        parts = ["parameters", key]
    else:
        parts = ["people", key] if key in ("seeds", *PER_PERSON) else key.split(".")
        # That table applies last, and would undo the override.
        if isinstance(later := given.get("parameters"), dict):
            later.pop(key.removeprefix("people."), None)
    table = given
    for part in parts[:-1]:
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            raise InputError(f"Cannot set {key}, as {part} is not a table. Set all of {part}.")
    table[parts[-1]] = value


def validate(model: type[T], given: dict[str, Any], source: str) -> T:
    """Check the keys and their types. `source` names where they came from."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        fault = error.errors()[0]
    key = ".".join(str(part) for part in fault["loc"] if not str(part).startswith("<"))
    if fault["type"] == "missing":
        raise InputError(f"{source}: {key} is missing. {_HINTS.get(key, 'Add it.')}")
    if fault["type"] == "value_error":
        raise InputError(f"{source}: {f'in {key}: ' if key else ''}{fault['ctx']['error']}")
    raise InputError(f"{source}: {key} is {fault['input']!r}. {fault['msg']}.")


_SYNTAX = {
    "[\u2018\u2019\u201c\u201d\u201e]": 'Use straight quotation marks (").',
    r"\\": "Write paths with forward slashes.",
    r"=\s*-?\d+,\d": "Write numbers with a decimal point.",
    r"=\s*[^\W\d]": "Put text in quotation marks.",
    "^```": "Delete that line.",
    "^[^=]*[,;\t][^=]*$": "If this is a table, write a study file for it with epijax init.",
}
_HINTS = {
    "network": "Add a [network] table with edges and direction.",
    "dynamics.kind": 'Give one such as "threshold", "hazard" or "cascade".',
    "network.direction": 'Give "undirected", "speaker-listener" if the target hears the source, '
    'or "listener-speaker" if the source named the target as an adviser.',
    "people": "Add a [people] table with seeds and resistivity.",
    "people.seeds": "Name the first adopters by a 0/1 column or a list of ids.",
    "people.resistivity": "Give a number in [0, 1], or a column's name.",
    "policy.kind": 'Give "lqr", "mpc" or "none".',
}
