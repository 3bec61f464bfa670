"""One decision of a controller: from what it has seen, the ladders for the steps that are left.

It computes with NumPy and Numba alone, as JAX calls it from inside a run. Work is counted and not
timed, so no result depends on the machine.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from epijax.base.cores import usable_cores
from epijax.model import laws
from epijax.model.budget import RESERVE
from epijax.model.policies import OVERPAYMENT
from epijax.planning.goal import goal_among

# Each wave's worlds, how far it overspends at first, and its first and last temperature in people.
_OPENING = (4, 1.0, 0.6, 0.15), (8, 0.5, 0.3, 0.08), (16, 0.2, 0.12, 0.04), (48, 0.0, 0.04, 0.01)
_REVISING = (12, 0.15, 0.1, 0.03), (48, 0.0, 0.03, 0.008)
_KNOWING = (4, 1.0, 0.7, 0.2), (8, 0.6, 0.4, 0.1), (16, 0.3, 0.2, 0.05)
_WORK_PER_PERSON, _LEAST_WORK, _MOST_WORK = 1.2e5, 4e6, 3e8
_OPENING_TIMES, _INFORMED_TIMES, _STAGES = 4, 0.25, 8
_FEW_PEOPLE, _MANY_PEOPLE = 30, 2000


class Situation(NamedTuple):
    """All that a decision rests on. Arrays are (people,) unless noted, and amounts are money."""

    speakers: Any  # (ties,)
    listeners: Any  # (ties,)
    share: Any  # (ties,)
    members: Any  # (groups + 1, people): the named groups and the rest
    seeds: Any
    first_resistivity: Any
    shift: Any
    noise: Any
    chances: Any  # (rows, people or 1) of spontaneous adoption, by step
    rate: Any  # money per unit of resistivity
    budget: Any  # () in all
    person_cap: Any
    step_cap: Any  # (steps,)
    spend_gap: Any  # ()
    step: Any  # () of the payments
    adoption: Any  # the latest that was seen
    resistivity: Any
    low: Any  # the highest lead at which they have held out
    paid: Any
    ladders: Any  # (people, 4) the last plan, as it stands now


RANKS = Situation(1, 1, 1, 2, 1, 1, 1, 1, 2, 1, 0, 1, 1, 0, 0, 1, 1, 1, 1, 2)


class Method(NamedTuple):
    """How a controller decides."""

    aversion: float
    law: str
    effort: float
    entropy: int


class Replanner:
    """With a `lag`, adoption was seen up to the step of the payments, and else one step further."""

    def __init__(self, seen: Situation, method: Method, *, lag: bool = False) -> None:
        from epijax.planning.search import ladders  # Numba is slow to import

        self._seen, self._method, self._lag, self._knows = seen, method, lag, False
        self.horizon = len(seen.step_cap) - int(seen.step) - (not lag)
        self._generator = np.random.default_rng([method.entropy, int(seen.step) + 1])
        self.goal = goal_among(seen.members[seen.members.any(axis=1)] > 0, method.aversion)
        self._unit = float(np.median(seen.rate))  # so that no currency shows in the search
        kept, adopted = (1 - 3 * RESERVE) / self._unit, seen.adoption > 0
        self._left = max(float(seen.budget) * kept - seen.paid.sum(dtype=float) / self._unit, 0)
        self._caps = kept * np.r_[0.0, seen.step_cap][int(seen.step) + 1 :][: self.horizon]
        self._gap = kept * float(seen.spend_gap)
        self._people = people = np.zeros(len(adopted), ladders.PERSON)
        people["level"], people["low"] = seen.resistivity + seen.shift, seen.low
        people["scale"], people["has_adopted"] = seen.noise * laws.WIDTHS[method.law], adopted
        people["in_full"], people["rate"] = (
            seen.resistivity * (1 + OVERPAYMENT),
            seen.rate / self._unit,
        )
        room = (seen.person_cap * (1 - 3 * RESERVE) - seen.paid) / seen.rate
        people["deepest"] = np.where(adopted, 0, np.clip(room, 0, people["in_full"]))
        # Whoever held out when paid off is past what the model can explain, or money can move.
        people["in_full"][seen.low > 1e3] = np.inf
        self._ladders = np.array(seen.ladders, float).view(ladders.LADDER)[:, 0]
        self._ladders["cap"] = np.minimum(self._ladders["cap"], people["deepest"])
        self._earliest = max(-int(seen.step), 0)
        order = np.argsort(seen.speakers, kind="stable")
        weight = np.ceil(seen.share * ladders.WEIGHT_SCALE)
        self._ties = (
            np.searchsorted(seen.speakers[order], np.arange(len(people) + 1)),
            np.array(seen.listeners[order], np.int32),
            weight[order].astype(np.int32),
            np.bincount(seen.listeners, weight * adopted[seen.speakers], len(people)).astype(float),
        )
        self._work = method.effort * np.clip(
            _WORK_PER_PERSON * len(people), _LEAST_WORK, _MOST_WORK
        )

    @property
    def can_pay(self) -> bool:
        return bool(self.horizon > self._lag and self._left > 0 and self._people["deepest"].any())

    def opening(self) -> np.ndarray:
        """(people, 4) ladders from a long search, as they will stand at the next step."""
        if self.can_pay:
            self._ladders = self._best(self._searches(_OPENING, _OPENING_TIMES, 2))
        return self._handed_on(np.zeros(len(self._people)))

    def decide(self, *, afresh: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The (people,) cuts to pay for now, and the (people, 4) ladders for the next step."""
        if not self.can_pay:
            return np.zeros(len(self._people)), self._handed_on(0)
        if afresh:
            self._ladders = self._best(self._searches(_OPENING, _OPENING_TIMES, 2))
        found = self._searches(_REVISING, 1, 1)
        if len(self._people) <= _FEW_PEOPLE:
            found += [self._polished(self._best(found)) for _ in range(2)]
        self._ladders = self._best(found)
        cuts = self._rolled(self._ladders, self._draw(1, self._generator))[1].cuts[0]
        cuts[cuts < 1e-5 * self._seen.resistivity] = 0  # the trace of a ladder that was given up
        return cuts, self._handed_on(cuts)

    def knowing(self, offsets: np.ndarray, alone: np.ndarray) -> np.ndarray:
        """(horizon, people) the cuts of a controller that knows each offset.

        It sees the spontaneous steps `alone` only as they come, since no survey could tell them.
        """
        planner, run = self, self._informed(offsets, alone, _KNOWING, 1)
        cuts = run.cuts
        for now in range(1, self.horizon if self._seen.chances.any() else 0):
            seen, last = planner._seen, cuts[now - 1]
            seen = seen._replace(
                step=seen.step + 1,
                adoption=1.0 * (run.work[3] <= 1),
                resistivity=np.maximum(seen.resistivity - last, 0),
                paid=seen.paid + last * seen.rate,
                ladders=planner._handed_on(last),
            )
            planner = Replanner(seen, self._method)
            run = planner._informed(offsets, alone - now, _REVISING, _INFORMED_TIMES)
            cuts[now] = run.cuts[0]
        return cuts

    def _informed(self, offsets: np.ndarray, alone: np.ndarray, waves: Any, times: float) -> Any:
        """Search with the offsets known, and give the `Rollout` of the true world."""
        self._people["level"] += offsets
        self._people["scale"], self._knows = 0, True
        if self.can_pay:
            self._ladders = self._best(self._search(waves, times, self._generator))
            if len(self._people) <= _FEW_PEOPLE:
                self._ladders = self._best([self._polished(self._ladders)])
        world = np.zeros((len(alone), 1)), np.minimum(alone, self.horizon + 1)[:, None]
        return self._rolled(self._ladders, world)[1]

    def outlook(self, worlds: int) -> np.ndarray:
        """(2, worlds, rows) final adoption rates under the present ladders, and without pay."""
        draws, idle = (
            self._draw(worlds, self._generator, evenly=False),
            np.zeros_like(self._ladders),
        )
        return np.array([self._rolled(one, draws)[1].adopters for one in (self._ladders, idle)]) / (
            self.goal.sizes
        )

    def _handed_on(self, cuts: Any) -> np.ndarray:
        later = self._ladders.copy()
        later["cap"], later["start"] = np.maximum(later["cap"] - cuts, 0), later["start"] - 1
        return later.view(float).reshape(-1, 4)

    @cached_property
    def _law(self) -> Any:
        noise, mean = (
            np.array(one, float)[:, None]
            for one in (self._seen.noise, self._seen.first_resistivity)
        )
        return laws.offset_law(self._method.law, noise, mean)

    def _draw(
        self, count: int, generator: np.random.Generator, *, evenly: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """(people, count) offsets above each one's highest lead, and spontaneous steps."""
        seen, low = self._seen, self._people["low"][:, None]
        if self._knows and not seen.chances.any():  # one world is then all there are
            return np.zeros_like(low), np.full_like(low, self.horizon + 1)
        uniform = 1 - generator.random((2, len(low), count))
        if evenly:  # one draw from each of a person's equally likely intervals
            uniform = generator.permuted(uniform + np.arange(count), axis=2) / count
        offsets = self._law.isf(self._law.sf(low) * uniform[0])
        beyond = low - np.array(seen.noise)[:, None] * np.log(uniform[0]) + 1e-6
        offsets = np.where(np.isfinite(offsets) & (offsets > low), offsets, beyond)
        offsets = np.zeros_like(offsets) if self._knows else offsets
        rows = int(seen.step) + (not self._lag) + np.arange(self.horizon)
        waits = np.cumprod(1 - seen.chances[np.minimum(rows, len(seen.chances) - 1)], axis=0)
        return offsets, sum((row[:, None] >= uniform[1] for row in waits), 1 + 0 * uniform[1])

    def _laid_out(self, plan: np.ndarray, draws: Any, *, follow: bool) -> tuple[Any, ...]:
        """The kernels' `Outlook`, `Rollout`, `Aim` and `Walk`."""
        from epijax.planning.search import ladder_search, ladders, score

        (people, count), goal, horizon = draws[0].shape, self.goal, self.horizon
        rows, adopted = len(goal.sizes), self._people["has_adopted"]
        outcomes = np.zeros((people, count), ladders.OUTCOME)
        outcomes["offset"], outcomes["latest"] = draws
        outcomes["step"] = np.where(adopted, 0, horizon + 1)[:, None]
        arrivals = np.zeros((people * follow, count, horizon + 2), np.int32)
        arrivals[:, :, 0] = self._ties[3][: len(arrivals), None]
        state = ladders.Outlook(
            *(
                horizon,
                self._earliest,
                self._lag,
                *self._ties,
                np.ascontiguousarray(goal.members.T, np.int8),
            ),
            *(self._people.copy(), plan.copy(), outcomes, arrivals),
            adopters=np.tile(goal.members[:, adopted].sum(axis=1), (count, 1)),
            due=np.zeros((rows, horizon)),
            queue=np.zeros(people + 1, np.int64),
            changes=np.zeros(people * count * follow, ladders.CHANGE),
            tally=np.zeros(2, np.int64),
        )
        if follow:
            ladders.load(state)
        waiting = np.flatnonzero(~adopted)
        # When the money ends, the cheap are paid first.
        waiting = waiting[np.argsort((plan["cap"] * self._people["rate"])[waiting], kind="stable")]
        counted = goal.members & (self._seen.seeds == 0)[None]
        counted[-1] = False  # everyone is no group
        run = ladders.Rollout(
            *(float(self._left), self._caps, self._gap, counted.sum(axis=1, dtype=float)),
            spent=(counted * self._seen.paid[None]).sum(axis=1, dtype=float) / self._unit,
            waiting=waiting,
            work=np.zeros((5, people)),
            each=np.zeros((3, rows)),
            adopters=np.zeros((count, rows), np.int64),
            due=np.zeros((rows, horizon)),
            cuts=np.zeros((horizon, people)),
        )
        walk = ladder_search.Walk(
            payees=np.flatnonzero(self._people["deepest"] > 0),
            pool=np.zeros(people + 1, np.int64),
            saved=np.zeros(2, ladders.LADDER),
            worth=np.array([5.0]),
            agility=max(0.3 / people, 3e-4),
        )
        return state, run, score.aim_at(goal, self._left, self._caps, count, count), walk

    def _rolled(self, plan: np.ndarray, draws: Any) -> tuple[float, Any]:
        from epijax.planning.search.ladder_search import judge

        parts = self._laid_out(plan, draws, follow=False)
        return judge(*parts), parts[1]

    def _best(self, plans: list[np.ndarray]) -> np.ndarray:
        """On common fresh draws. The present ladders stay, unless others are better."""
        count = int(np.clip(40_000 // len(self._people), 48, 2048))
        draws = self._draw(count, self._generator)
        return max([self._ladders, *plans], key=lambda plan: self._rolled(plan, draws)[0])

    def _searches(self, waves: Any, times: float, chains: int) -> list[np.ndarray]:
        with ThreadPoolExecutor(min(chains, usable_cores())) as threads:
            found = threads.map(
                lambda own: self._search(waves, times, own), self._generator.spawn(chains)
            )
            return [plan for some in found for plan in some]

    def _search(self, waves: Any, times: float, generator: np.random.Generator) -> list[np.ndarray]:
        """The ladders after each wave. Each takes fresh draws, so that no plan fits one sample."""
        plans, worth = [self._ladders], np.array([5.0])
        ebb = np.maximum(1 - np.arange(_STAGES) / (0.7 * (_STAGES - 1)), 0)
        for count, slack, hottest, coolest in waves:
            count = count if len(self._people) <= _MANY_PEOPLE else max(count // 3, 2)
            parts = self._laid_out(plans[-1], self._draw(count, generator), follow=True)
            parts = *parts[:3], parts[3]._replace(worth=worth)
            for temperature, height in zip(
                np.geomspace(hottest, coolest, _STAGES), ebb, strict=True
            ):
                work = times * self._work / len(waves) / _STAGES
                _walk(parts, generator, temperature, self._left * (1 + slack * height), work)
            plans.append(parts[0].ladders)
        return plans[1:]

    def _polished(self, plan: np.ndarray) -> np.ndarray:
        """Among few people a budget that holds on average is far from one that always holds."""
        parts = self._laid_out(plan, self._draw(128, self._generator), follow=True)
        for temperature in np.geomspace(0.05, 0.002, _STAGES):
            _walk(parts, self._generator, temperature, -1.0, 4 * self._work / _STAGES)
        return parts[0].ladders


def _walk(
    parts: Any, generator: np.random.Generator, heat: float, limit: float, work: float
) -> None:
    from epijax.planning.search import ladder_search, ladders

    while work > 0:
        moves = min(int(work) // (80 + 30 * len(parts[0].adopters)), 2**15) + 8
        draws = generator.random((moves, ladder_search.DRAWS_PER_MOVE))
        state, run, aim, walk = parts
        ladder_search.anneal(state, run, aim, walk, draws, float(heat), float(limit), int(work) + 1)
        work -= parts[0].tally[ladders.WORK]
