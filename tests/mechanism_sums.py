"""The mean of each mechanism on five people, as a sum over every history in plain Python.

It follows the manual's definitions, and shares no code with epijax. A mechanism is a function from
everyone's state to one person's next states with their chances. A state begins with adoption.
"""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

PEOPLE, STEPS = 5, 3
SEED, DOUBTED, RIVAL_SEED, INFORMED = 0, (0, 2), 4, 3
RESISTIVITY = (0.5, 0.45, 0.5, 0.55, 0.4)
RELIABILITY = (0.9, 0.7, 0.8, 1.0, 0.6)


class Row(NamedTuple):
    speaker: int
    listener: int
    relation: str
    weight: float = 1.0
    first_step: int = 0
    last_step: float = math.inf


ROWS = (
    Row(0, 1, "advice"),
    Row(0, 1, "kin", weight=0.5),
    Row(0, 2, "kin"),
    Row(0, 3, "advice", first_step=1),
    Row(1, 2, "advice", weight=0.8),
    Row(2, 1, "kin"),
    Row(2, 3, "kin"),
    Row(1, 3, "advice", last_step=1),
    Row(4, 3, "advice"),
    Row(4, 1, "kin"),
    Row(3, 4, "advice"),
)


class World(NamedTuple):
    numbers: dict
    ties_change: bool
    step: int
    payment: float  # taken off the resistivity of every non-adopter, after step 0

    def attention(self, listener):
        given = defaultdict(float)
        for row in ROWS:
            holds = row.first_step <= self.step <= row.last_step or not self.ties_change
            if row.listener == listener and holds:
                is_doubted = row.speaker in DOUBTED and listener not in DOUBTED
                credibility = RELIABILITY[row.speaker] * self.numbers["bias.factor"] ** is_doubted
                weight = row.weight * self.numbers[f"weight[{row.relation}]"]
                given[row.speaker] += weight * credibility
        return given

    def exposure(self, kind, states, listener):
        given = self.attention(listener)
        count = sum(weight * states[speaker][0] for speaker, weight in given.items())
        return count / sum(given.values()) if kind == "share" and count else count

    @property
    def relief(self):
        return self.payment * (self.step > 0)


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


class Threshold(NamedTuple):
    kind: str

    def first(self, is_seed, person):
        return is_seed, 0.0, 1.0  # the quantile of their offset lies between these two

    def moves(self, world, states, person):
        adopted, low, high = states[person]
        exposure = world.exposure(self.kind, states, person)
        if adopted or not exposure:
            return [(states[person], 1.0)]
        lead = exposure - RESISTIVITY[person] + world.relief
        cut = min(max(sigmoid(lead / world.numbers["rule.temperature"]), low), high)
        passes = (cut - low) / (high - low)
        return [((True, low, cut), passes), ((False, cut, high), 1 - passes)]


class Hazard(NamedTuple):
    kind: str
    path: str = "dynamics"

    def first(self, is_seed, person):
        return (is_seed,)

    def moves(self, world, states, person):
        if states[person][0]:
            return [((True,), 1.0)]
        level, slope = (world.numbers[f"{self.path}.{name}"] for name in ("level", "slope"))
        response = world.numbers.get(f"{self.path}.response", slope)
        exposure = world.exposure(self.kind, states, person)
        chance = sigmoid(level + slope * exposure + response * world.relief)
        return [((True,), chance), ((False,), 1 - chance)]


class Cascade(NamedTuple):
    path: str = "dynamics"

    def first(self, is_seed, person):
        return is_seed, is_seed  # the second: whether they have just adopted

    def moves(self, world, states, person):
        if states[person][0]:
            return [((True, False), 1.0)]
        all_fail = math.prod(
            1 - min(1, world.numbers[f"{self.path}.chance"] * weight)
            for speaker, weight in world.attention(person).items()
            if states[speaker][1]
        )
        return [((True, True), 1 - all_fail), ((False, False), all_fail)]


class Awareness:
    def first(self, is_seed, person):
        return is_seed, is_seed or person == INFORMED

    def moves(self, world, states, person):
        if states[person][1]:
            return [(states[person], 1.0)]
        unheard = 1.0
        for speaker, weight in world.attention(person).items():
            adopted, informed = states[speaker]
            passing = world.numbers["dynamics.by_adopters" if adopted else "dynamics.by_others"]
            unheard *= 1 - informed * min(1, passing * weight)
        join = world.numbers["dynamics.join"]
        return [
            ((True, True), (1 - unheard) * join),
            ((False, True), (1 - unheard) * (1 - join)),
            ((False, False), unheard),
        ]


class GivingUp(NamedTuple):
    inner: object

    def first(self, is_seed, person):
        return self.inner.first(is_seed, person)

    def moves(self, world, states, person):
        moves = self.inner.moves(world, states, person)
        if not states[person][0]:
            return moves
        ((stays, _),) = moves
        chance = world.numbers["dynamics.chance"]
        return [((False, *stays[1:]), chance), (stays, 1 - chance)]


class Rival(NamedTuple):
    inner: object

    def first(self, is_seed, person):
        ours = self.inner.first(is_seed, person)
        return is_seed, ours, self.inner.first(person == RIVAL_SEED, person)

    def moves(self, world, states, person):
        _, our_states, their_states = zip(*states, strict=True)
        _, our_state, their_state = states[person]
        our_moves = [(our_state, 1.0)]
        their_moves = [(their_state, 1.0)]
        if not their_state[0]:
            our_moves = self.inner.moves(world, our_states, person)
        if not our_state[0]:
            their_moves = self.inner.moves(world._replace(payment=0), their_states, person)
        return [
            ((ours[0], ours, their_state if ours[0] else theirs), first * second)
            for (ours, first), (theirs, second) in itertools.product(our_moves, their_moves)
        ]


def mean(mechanism, numbers, *, ties_change, payment=0.0, of=lambda state: state[0]):
    """That of a function of a person's last state, over the people and the histories."""
    histories = {tuple(mechanism.first(x == SEED, x) for x in range(PEOPLE)): 1.0}
    for step in range(STEPS):
        world = World(numbers, ties_change, step, payment)
        later = defaultdict(float)
        for states, chance in histories.items():
            each = [
                [move for move in mechanism.moves(world, states, person) if move[1] > 0]
                for person in range(PEOPLE)
            ]
            for outcome in itertools.product(*each):
                next_states, chances = zip(*outcome, strict=True)
                later[next_states] += chance * math.prod(chances)
        histories = later
    return sum(chance * sum(map(of, states)) for states, chance in histories.items()) / PEOPLE


def derivative(mechanism, numbers, path, **options):
    """A difference of the sum. At 0, which ends every range here, it is one-sided."""
    low, high = numbers[path] - 1e-6 * (numbers[path] != 0), numbers[path] + 1e-6
    below, above = (mean(mechanism, numbers | {path: end}, **options) for end in (low, high))
    return (above - below) / (high - low)
