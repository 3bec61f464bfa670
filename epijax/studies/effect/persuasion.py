"""Who persuaded whom."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from epijax.base.result import Result, Section
from epijax.dynamics import Awareness, Cascade, Hazard
from epijax.dynamics.wrapper import Wrapper
from epijax.errors import InputError
from epijax.model.credibility import tie_shares
from epijax.model.fitted import Fitted
from epijax.model.scenario import Scenario, names_of, occupied_groups
from epijax.model.setup import scenario_of
from epijax.model.simulate import Run, check_run


@dataclass(frozen=True, eq=False, repr=False)
class Persuasion(Result):
    """The result of `persuaders`.

    Attributes:
        table: A row per adoption and speaker: `adopter`, `step`, `speaker`, the `share` of the
            adopter's attention that the speaker had, and their `part` of all that adopters had.
        adopters: A row per adoption: `adopter`, `step`, the whole `share`, and each group's part of
            it, in columns such as `from[women]`. These are NaN where no adopter was heard.
        groups: A row per group of speakers: its mean `part` over those adoptions, the `fair_part`
            that the same speakers would have had without bias, and its part of the `people`.
            Someone in several groups counts in each.
        cautions: There is one if people may have adopted unprompted, or did so when paid off.
    """

    table: pd.DataFrame
    adopters: pd.DataFrame
    groups: pd.DataFrame
    cautions: tuple[str, ...]

    def _sections(self) -> list[Section]:
        alone = int((self.adopters["share"] == 0).sum())
        note = f"Of {len(self.adopters):,} adoptions, {alone:,} came with no adopter heard."
        most = self.table.groupby("speaker", sort=False)["part"].sum().nlargest(8)
        return [
            Section("Each group's part in persuading", self.groups.reset_index(), [note]),
            Section("Who persuaded the most", most.rename("adoptions").reset_index()),
        ]


def persuaders(scenario: Scenario | Fitted, run: Run) -> Persuasion:
    """For each adopter, the speakers who made up their share, and each group's part of that.

        part(y -> x) = attention(y -> x) * a(y, t - 1) / share(x, t - 1),  if x adopts at step t

    It says whom an adopter listened to, and not what would have happened without them. For that,
    use `attribute`. Someone who gives up and comes back has adopted twice. Under `Cascade`, only
    those who adopted at t - 1 count.

    Args:
        scenario: The people, or a fit. Its credibility is taken to hold throughout the run.
        run: One run of `simulate` under `Exact` or `Sampled`.

    Returns:
        A `Persuasion`, with a row per speaker and adoption.

    >>> import epijax as ej
    >>> trio = ej.Scenario.from_edges([0, 1], [2, 2], people=3, seeds=[0, 1], resistivity=0.5)
    >>> ej.persuaders(trio, ej.simulate(trio, steps=1)).table["part"].tolist()
    [0.5, 0.5]
    """
    scenario = scenario_of(scenario)
    history = np.asarray(check_run(scenario, run).adoption)
    if (history % 1).any():
        raise InputError("run holds chances of adoption. Give one run under Exact or Sampled.")
    ours = _dynamics_of_ours(run.dynamics)
    if isinstance(ours, Awareness):
        raise InputError(
            "Under Awareness those who never adopt pass the word on too, and a run does not keep "
            "who did. Use attribute."
        )
    joins, labels = np.diff(history, axis=0) > 0, pd.Series(list(names_of(scenario)), dtype=object)
    speakers, listeners = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
    speaking = history > 0
    if isinstance(ours, Cascade):  # in which only new adopters try
        speaking = np.diff(history, axis=0, prepend=0) > 0
    ties, step, shares, fair = _heard(scenario, joins, speaking)
    when, who = np.nonzero(joins)
    event = np.searchsorted(when * len(labels) + who, step * len(labels) + listeners[ties])

    def parts(given: np.ndarray, among: np.ndarray) -> pd.Series:
        own, whole = (np.bincount(event, given * one, len(who)) for one in (among, 1))
        return pd.Series(own, dtype=float) / pd.Series(whole, dtype=float)

    total, groups = np.bincount(event, shares, len(who)), occupied_groups(scenario)
    heard = {name: members[speakers[ties]] for name, members in groups.items()}
    table = {
        "adopter": labels.to_numpy()[listeners[ties]],
        "step": step + 1,
        "speaker": labels.to_numpy()[speakers[ties]],
        "share": shares,
        "part": shares / total[event],
    }
    adopters = {"adopter": labels.to_numpy()[who], "step": when + 1, "share": total}
    adopters |= {f"from[{name}]": parts(shares, among) for name, among in heard.items()}
    summary = {
        name: [parts(shares, among).mean(), parts(fair, among).mean(), groups[name].mean()]
        for name, among in heard.items()
    }
    columns, cautions = ["part", "fair_part", "people"], []
    if isinstance(ours, Hazard) or (run.spontaneous is not None and np.any(run.spontaneous)):
        cautions.append(
            "Under this rule people also adopt unprompted, and whoever they heard gets the credit. "
            "Read the parts as who was heard."
        )
    paid_off = int(((np.asarray(run.resistivity)[when, who] <= 0) & (total > 0)).sum())
    if paid_off and not isinstance(ours, Hazard | Cascade):
        cautions.append(
            f"{paid_off:,} of the adoptions came at resistivity 0, as when paid off in full, and "
            "so needed nobody. Whoever was heard gets the credit. Read the parts as who was heard."
        )
    return Persuasion(
        pd.DataFrame(table).iloc[np.argsort(event, kind="stable")].reset_index(drop=True),
        pd.DataFrame(adopters),
        pd.DataFrame.from_dict(summary, "index", columns=columns).rename_axis("group"),
        tuple(cautions),
    )


def _dynamics_of_ours(dynamics: Any) -> Any:
    """That by which people adopt our product, inside any wrappers."""
    return _dynamics_of_ours(dynamics.inner) if isinstance(dynamics, Wrapper) else dynamics


def _heard(scenario: Scenario, joins: np.ndarray, speaking: np.ndarray) -> list[np.ndarray]:
    """For each speaker whom a new adopter heard: the tie, the step, and its biased and fair share.

    Args:
        scenario: The people.
        joins: (steps, people) who adopts at the next step.
        speaking: (steps or more, people) whose adoption is heard at each step.
    """
    speakers, listeners = np.asarray(scenario.speakers), np.asarray(scenario.listeners)
    columns = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0))]
    for step, joining in enumerate(joins):
        if step == 0 or scenario.ties_change:
            now = scenario.at_step(step)
            biased, fair = (np.asarray(tie_shares(twin), float) for twin in (now, now.fair()))
        ties = np.flatnonzero(joining[listeners] & speaking[step, speakers] & (biased > 0))
        columns.append((ties, np.full(len(ties), step), biased[ties], fair[ties]))
    return [np.concatenate(column) for column in zip(*columns, strict=True)]
