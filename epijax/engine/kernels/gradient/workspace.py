"""The arrays of one thread, which it reuses for each run, since kernels allocate nothing."""

from typing import NamedTuple

import numpy as np

from epijax.engine.kernels.gradient.base_run import BaseRun, allocate_base_run
from epijax.engine.kernels.gradient.follow import Counterfactual, allocate_counterfactual
from epijax.engine.kernels.gradient.groups import Tally, allocate_tally
from epijax.engine.kernels.gradient.model import Model
from epijax.engine.kernels.gradient.terms import TermList, allocate_term_list


class Workspace(NamedTuple):
    run: BaseRun
    listing: TermList
    counterfactual: Counterfactual
    saved_slack: np.ndarray  # (steps,) of int32, for `holding_out`
    # (people,) from the person's record that was handled last. `backward` keeps its gain over the
    # base run here, and `forward` keeps its rate.
    last_record: np.ndarray
    share_by_step: np.ndarray  # (steps + 1, people) the derivative of, or in, a listener's share
    tally: Tally


def allocate_workspace(model: Model) -> Workspace:
    """The lists are sized for the worst case, but pages that no run touches take no memory."""
    people = len(model.seeds)
    return Workspace(
        run=allocate_base_run(model),
        listing=allocate_term_list(model),
        counterfactual=allocate_counterfactual(people, ties=len(model.ties.listener)),
        saved_slack=np.empty(model.steps, np.int32),
        last_record=np.empty(people),
        share_by_step=np.empty((model.steps + 1, people)),
        tally=allocate_tally(model.groups),
    )
