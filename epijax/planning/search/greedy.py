"""Plans built one decision at a time: by gain per cost, or in a given order."""

import numpy as np

from epijax.planning.search.score import Standing
from epijax.planning.search.state import Board

# Each round tries every person and step. Beyond this many people, it then adds several of them.
_PEOPLE_PER_PICK = 500
_TIE_BREAK = 0.01


def greedy(board: Board) -> None:
    """Add the mark, and then the (person, step), with the best gain per cost, while any fits.

    The gain is that in the goal's value, with ties broken by overall adoption.
    """
    problem, now = board.problem, board.load(board.empty())
    picks = -(-problem.scenario.people // _PEOPLE_PER_PICK)
    while (left := problem.marks - board.state.people["marked"].sum()) > 0:
        edits = board.present()[problem.markable & ~board.state.people["marked"]]
        edits["marked"] = True
        gains = _gain(now, board.attempt(edits))
        now = board.apply(edits[np.argsort(-gains, kind="stable")[: min(picks, -(-left // 20))]])
    while not _is_done(board, now) and len(edits := _conversions(board)):
        ratios = _ratios(board, now, board.attempt(edits))
        best = np.argsort(-ratios, kind="stable")[:picks]
        if ratios[best[0]] <= 0:
            return
        for index in best[ratios[best] > 0]:
            one = edits[index : index + 1]
            # Earlier picks of this round may have taken its gain.
            if _ratios(board, now, board.attempt(one))[0] >= ratios[index] / 2:
                now = board.apply(one)
            if _is_done(board, now):
                return


def in_order(board: Board, edits: np.ndarray) -> None:
    """Add each of these offers that comes in time and fits, until the target is met."""
    state, now = board.state, board.load(board.present())
    for index, (who, start) in enumerate(zip(edits["person"], edits["start"], strict=True)):
        if _is_done(board, now):
            return
        if state.people["cut"][who] == 0 and state.outcomes["step"][who, 0] > start + 1:
            one = edits[index : index + 1].copy()
            one["marked"] = state.people["marked"][who]
            if _fits(board, board.attempt(one))[0]:
                now = board.apply(one)


def by_degree(board: Board) -> None:
    """Mark, and then convert as early as the caps allow, those with the most listeners."""
    problem, plan = board.problem, board.empty()
    order = np.argsort(-np.diff(board.state.first_tie), kind="stable")
    plan["marked"][order[problem.markable[order]][: problem.marks]] = True
    board.load(plan)
    edits = _conversions(board)
    in_order(board, edits[np.argsort(np.argsort(order)[edits["person"]], kind="stable")])


def _conversions(board: Board) -> np.ndarray:
    """Every offer that would make someone adopt sooner, by person and then by step."""
    state, steps = board.state, np.arange(1, board.problem.steps)
    is_open = (steps[None] + 1 < state.outcomes["step"]) & (state.people["deepest"] > 0)[:, None]
    if not board.problem.has_step_cap:
        # At the same share, the earlier step costs the same and leaves more time.
        is_open &= (state.arrivals[:, 0, steps] > 0) | (steps == 1)[None]
    people, places = np.nonzero(is_open)
    edits = board.present()[people]
    edits["cut"], edits["start"] = state.people["deepest"][people], steps[places]
    return edits


def _gain(now: Standing, then: Standing) -> np.ndarray:
    return then.value - now.value + _TIE_BREAK * np.asarray(then.adoption - now.adoption)


def _ratios(board: Board, now: Standing, then: Standing) -> np.ndarray:
    ratios = _gain(now, then) / np.maximum(then.spend - now.spend, 1e-9)
    return np.where(_fits(board, then), ratios, 0)


def _fits(board: Board, found: Standing) -> np.ndarray:
    return np.logical_and(found.within_caps, found.spend <= board.aim.budget)


def _is_done(board: Board, now: Standing) -> bool:
    return board.aim.has_target and now.value >= 0
