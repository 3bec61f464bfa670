"""Follow one counterfactual, by keeping track only of how it differs from the base run.

At each step, a person is *ahead* by 1 if they have adopted here but not in the base run, by -1 in
the opposite case, and otherwise by 0. Adoption is monotone: if one person adopts earlier, nobody
adopts later. So a counterfactual has one direction, and all who differ do so in that direction.

A step has two halves:

1. *Tell.* Each change in `ahead` changes the extra weight that the person's listeners hear. Those
   who might now decide otherwise join a watch list.
2. *Decide.* Each watched person compares their extra weight with their slack in the base run. Each
   change in `ahead` is logged, and whoever can no longer change leaves the list.

It ends when nobody is watched and nothing is left to tell, so its cost depends on how many people
it touches and not on the size of the network. The result is the log. In the example of the
package's docstring, where C is made to adopt at step 1, that is:

    who   by   step
     C    +1     1     forced
     C    -1     2     the base run has caught up
     D    +1     2     heard C a step early
     D    -1     3     the base run has caught up

Most of the kernel's time is spent here, on tests that a processor cannot predict. The inner loops
therefore have no branch on a person. They combine tests with `&` and `|`, and append to a list by
always writing the next slot and then adding 0 or 1 to its length. Each half also looks people up in
one loop and appends in a second, or else every lookup would wait for the one before. Indices are
unsigned, which Numba need not check for wrapping.
"""

from typing import Any, NamedTuple

import numpy as np

from epijax.engine.kernels.compile import inner, int64
from epijax.engine.kernels.gradient.base_run import BaseRun
from epijax.engine.kernels.ties import TiesBySpeaker

# Which way a counterfactual moves an adoption. `terms.play_roulette` uses them as signs.
EARLIER = 1
LATER = -1

# All that a visit to a person reads, in 16 bytes, so that it costs one miss of the cache at most.
_PERSON = np.dtype(
    [
        ("extra_heard", np.int32),  # the weight that they hear, less that in the base run
        ("least_slack", np.int32),  # copied from the base run
        ("adoption_step", np.int32),  # copied from the base run
        ("ahead", np.int16),
        ("is_watched", np.int16),  # only `_decide` uses it, to drop repeats from the list
    ]
)
Person = Any  # one element of an array of _PERSON; writing to its fields writes to the array

_CHANGE = np.dtype(
    [
        ("who", np.uint32),
        ("by", np.int32),  # the change in `ahead`: 1 or -1
        ("step", np.uint32),  # from which it holds
        ("extra_heard", np.int32),  # when they decided, a step before
    ]
)


class Counterfactual(NamedTuple):
    """Room for one counterfactual at a time."""

    people: np.ndarray  # of _PERSON. Between counterfactuals, `extra_heard` and `ahead` are 0.
    changes: np.ndarray  # of _CHANGE: the log, in the order of the steps
    watched: np.ndarray  # of uint32: the watch list, in which someone may appear more than once
    stays: np.ndarray  # for each entry of `watched`: whether to keep it
    next_ahead: np.ndarray  # for each entry of `watched`: `ahead` at the next step


def allocate_counterfactual(people: int, ties: int) -> Counterfactual:
    return Counterfactual(
        people=np.zeros(people, _PERSON),
        changes=np.empty(2 * people + 1, _CHANGE),  # each departs once and returns once
        watched=np.empty(people + ties, np.uint32),
        stays=np.empty(people + ties, np.uint8),
        next_ahead=np.empty(people + ties, np.int8),
    )


@inner
def depart_from(run: BaseRun, counterfactual: Counterfactual) -> None:
    """Prepare to follow counterfactuals of this base run."""
    for who in range(len(counterfactual.people)):
        person = counterfactual.people[who]
        person.adoption_step = run.adoption_step[who]
        person.least_slack = run.least_slack[who]


@inner
def follow(
    ties: TiesBySpeaker,
    run: BaseRun,
    counterfactual: Counterfactual,
    who: int,
    step: int,
    direction: int,
) -> int:
    """Log a counterfactual in `counterfactual.changes`, and return the length of the log.

    Args:
        ties: The network.
        run: The base run.
        counterfactual: Prepared by `depart_from`, and left ready for the next call.
        who: The person in whom it begins. After `step`, they decide like anyone else.
        step: The first step at which it differs from the base run.
        direction: EARLIER if they adopt at that step, and LATER if they do not.
    """
    changes = counterfactual.changes
    changes[0].who = who
    changes[0].by = direction
    changes[0].step = step
    counterfactual.people[who].ahead = direction
    counterfactual.watched[0] = who

    watching = int64(1)  # the length of the watch list
    logged = int64(1)  # the length of the log
    told = 0  # how much of the log the listeners have heard
    for now in range(step, len(run.slack)):
        watching = _tell(ties, counterfactual, changes[told:logged], now, direction, watching)
        told = logged
        watching, logged = _decide(run, counterfactual, now, direction, watching, logged)
        if watching == 0 and told == logged:
            break
    _undo(ties, counterfactual.people, changes[:told], changes[told:logged])
    return logged


@inner
def _tell(
    ties: TiesBySpeaker,
    counterfactual: Counterfactual,
    news: np.ndarray,
    now: int,
    direction: int,
    watching: int,
) -> int:
    """Pass these changes on to their listeners. Returns the new length of the watch list."""
    watched = counterfactual.watched
    stays = counterfactual.stays

    end = np.uint64(watching)
    for index in range(len(news)):
        speaker = news[index].who
        by = news[index].by
        first_tie = np.uint64(ties.first_tie[speaker])
        end_tie = np.uint64(ties.first_tie[speaker + 1])
        for tie in range(first_tie, end_tie):
            listener = ties.listener[tie]
            person = counterfactual.people[listener]
            person.extra_heard += by * ties.weight[tie]
            slot = end + tie - first_tie
            watched[slot] = listener
            stays[slot] = _may_depart(person, now, direction)
        # A speaker's return to the base run makes nobody depart, so those slots are used again.
        end += end_tie - first_tie if by == direction else np.uint64(0)

    length = np.uint64(watching)
    for candidate in range(np.uint64(watching), end):
        watched[length] = watched[candidate]
        length += np.uint64(stays[candidate])
    return int64(length)


@inner
def _decide(
    run: BaseRun,
    counterfactual: Counterfactual,
    now: int,
    direction: int,
    watching: int,
    logged: int,
) -> tuple[int, int]:
    """Log whose `ahead` changes at `now + 1`. Returns the lengths of the watch list and the log."""
    watched = counterfactual.watched
    slack = run.slack[now]
    steps = len(run.slack)

    for slot in range(watching):
        who = watched[slot]
        person = counterfactual.people[who]
        adopts_in_base_run = person.adoption_step <= now + 1
        had_adopted = (person.adoption_step <= now) + person.ahead > 0
        is_persuaded = slack[who] <= person.extra_heard
        if direction == EARLIER:  # the same for everyone, so it is easy to predict
            adopts_anyway = adopts_in_base_run
        else:
            adopts_anyway = run.unprompted_step[who] <= now + 1
        adopts = had_adopted | is_persuaded | adopts_anyway
        ahead = np.int32(adopts) - np.int32(adopts_in_base_run)

        may_return = (ahead != 0) & (person.adoption_step <= steps)
        may_depart = (not adopts) & _may_depart(person, now + 1, direction)
        counterfactual.next_ahead[slot] = ahead
        counterfactual.stays[slot] = may_return | may_depart
        person.is_watched = False

    list_length = np.uint64(0)
    log_length = np.uint64(logged)
    for slot in range(watching):
        who = watched[slot]
        ahead = counterfactual.next_ahead[slot]
        stays = counterfactual.stays[slot]
        person = counterfactual.people[who]
        # If someone is listed again, their first entry has updated them, and neither length grows.
        by = ahead - person.ahead
        is_new_on_list = stays > person.is_watched
        person.ahead = ahead
        person.is_watched = stays

        change = counterfactual.changes[log_length]
        change.who = who
        change.by = by
        change.step = now + 1
        change.extra_heard = person.extra_heard
        log_length += np.uint64(by != 0)
        watched[list_length] = who
        list_length += np.uint64(is_new_on_list)
    return int64(list_length), int64(log_length)


@inner
def _may_depart(person: Person, now: int, direction: int) -> bool:
    """Whether what someone hears could make them depart from the base run, at `now` or later."""
    if direction == EARLIER:
        return (person.extra_heard >= person.least_slack) & (person.adoption_step > now + 1)
    return (person.extra_heard < 0) & (person.adoption_step > now)


@inner
def _undo(ties: TiesBySpeaker, people: np.ndarray, told: np.ndarray, untold: np.ndarray) -> None:
    """Set `ahead` and `extra_heard` back to 0, visiting only those in whom they are not."""
    for index in range(len(untold)):
        people[untold[index].who].ahead -= untold[index].by
    # Weights are whole numbers, so a speaker who departed and returned has left nothing behind.
    for index in range(len(told)):
        speaker = told[index].who
        if people[speaker].ahead != 0:
            people[speaker].ahead = 0
            for tie in range(ties.first_tie[speaker], ties.first_tie[speaker + 1]):
                people[ties.listener[tie]].extra_heard = 0
