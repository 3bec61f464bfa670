"""Which column of the table of people holds the ids that the ties name."""

from typing import Any

import numpy as np

from epijax.io.formats.cells import for_each, spelling, whole
from epijax.io.networks import conventions
from epijax.io.networks.listed import Listed, counted
from epijax.io.networks.questions import Answer, Question
from epijax.io.starter.columns import columns_of, facts_of, identities, shown
from epijax.io.tables import Table


def id_key(nodes: Table, listed: Listed, has_communities: bool) -> dict[str, Any]:
    """The dotted key that names it, if that is plain, or {} for the column `id`."""
    ends = [end.rpartition("/")[2] if has_communities else end for end in set(listed.ends.ravel())]
    named, columns = set(map(whole, ends)), columns_of(nodes)
    distinct = identities(columns)
    candidates = [name for name in columns if name in distinct or conventions.is_respondent(name)]
    # The heading counts too, as it may be the first person of a table that has no header.
    found = {name: len(named & {name, *columns[name]}) for name in candidates}
    if attribute := _graph_attribute(nodes, listed, max(found.values(), default=0)):
        return {"network.id": attribute}
    # Row names match by chance, so they come last.
    contenders = {name: count for name, count in found.items() if name} or found
    best = [name for name, count in contenders.items() if count == max(contenders.values())]
    best = [name for name in best if name == best[0] or (columns[name] != columns[best[0]]).any()]
    is_counter = nodes.has("id") and (nodes.column("id", "init") == counted(len(nodes))).all()
    usual = [name for name in contenders if name.casefold() == "id"]
    if usual and contenders[usual[0]] == found[best[0]] and (len(best) == 1 or not is_counter):
        return {}
    if len(best) == 1 and best[0] and (2 * found[best[0]] > len(named) or listed.numbered):
        return {"network.id": best[0]}
    facts = {name: facts_of(cells, set(map(spelling, named))) for name, cells in columns.items()}
    names = sorted(columns, key=lambda name: (-facts[name].distinct, not name))
    raise Question(
        f"Which column of {nodes.name} holds the {len(named):,} ids that the ties name?",
        [Answer(f"it is {name!r}", {"network.id": name}) for name in names if name in found],
        otherwise="If none does, add a column id to that table.",
        facts=shown(facts, {name: [name] for name in names}),
    )


def _graph_attribute(nodes: Table, listed: Listed, found_by_id: int) -> str | None:
    """A graph's nodes may go by their name or label, as igraph's do."""
    people = listed.people
    for name in ("name", "label") if listed.is_graph and people is not None else ():
        column = name if nodes.has(name) else "id"
        if people is not None and people.has(name) and nodes.has(column):
            names = set(for_each(people.column(name, "init"), whole, object))
            matches = np.isin(nodes.coded(column, "init"), list(names)).sum()
            if len(names) == len(people) and matches > found_by_id:
                return name
    return None
