"""The counterfactual kernel on the example in its docstrings, which can be worked out by hand."""

import numpy as np
import pytest
from scipy.special import expit

from epijax.engine.kernels.gradient.backward import add_gradients
from epijax.engine.kernels.gradient.groups import Groups
from epijax.engine.kernels.gradient.model import Derivatives, Model
from epijax.engine.kernels.gradient.objective import Objective
from epijax.engine.kernels.gradient.workspace import allocate_workspace
from epijax.engine.kernels.ties import lay_out_ties
from epijax.model.laws import LOGISTIC, OF_KERNELS

A, B, C, D = range(4)
STEPS = 4
TIE_FROM_A_TO_C = 1
DENSITY = expit(-1) * expit(1) / 0.1  # of C's offset, at their first lead


def example(is_two_sided):
    return Model(
        ties=lay_out_ties([A, A, B, C], [B, C, C, D], attention=np.ones(4), people=4),
        groups=Groups(
            first_membership=np.zeros(5, np.uint32),
            group=np.zeros(0, np.uint32),
            waits=np.zeros(4, bool),
            per_head=np.zeros((2, 0)),
        ),
        threshold=np.tile([0.5, 0.5, 0.6, 0.5], (STEPS, 1)),
        max_offset=np.ones(4),
        least_heard=np.ones(4, np.int32),
        certain_step=np.full(4, STEPS + 1, np.int32),
        temperature=np.array([1e-6, 1e-6, 0.1, 1e-6]),
        log_wait=np.zeros((1, 4)),
        spontaneous_people=np.arange(0),
        seeds=np.array([1.0, 0, 0, 0]),
        distribution=OF_KERNELS.index(LOGISTIC),
        is_redrawn=False,
        steps=STEPS,
        roulette_factor=1e3,  # so that all of C's records are followed
        least_chance=0.0,
        is_two_sided=is_two_sided,
    )


def differentiate_waiting(model, key):
    """The gradients of the total waiting time in one run, and the kernel's workspace after it."""
    waiting = np.arange(STEPS + 1.0) - STEPS  # over that of never adopting
    objective = Objective(value=np.tile(waiting[:, None], 4), extreme_weights=np.zeros((2, 2)))
    gradients = Derivatives(
        share=np.zeros(4),
        threshold=np.zeros((STEPS, 4)),
        temperature=np.zeros(0),
        spontaneous=np.zeros((0, 0)),
        seeds=np.zeros(0),
    )
    work = allocate_workspace(model)
    add_gradients(model, objective, key[None], work, gradients)
    return gradients, work


KEYS = np.random.default_rng(0).integers(2**32, size=(1000, 4), dtype=np.uint32)


def test_a_failed_record_gives_its_hazard_times_its_gain():
    runs = (differentiate_waiting(example(is_two_sided=False), key) for key in KEYS)
    gradients, work = next(pair for pair in runs if -0.1 < pair[1].run.offset[C] < 0.4)
    assert work.run.adoption_step.tolist() == [0, 1, 2, 3]
    log = work.counterfactual.changes[["who", "by", "step"]][:4]
    assert log.tolist() == [(C, 1, 1), (C, -1, 2), (D, 1, 2), (D, -1, 3)]
    assert gradients.threshold[0, C] == pytest.approx(5.38, abs=0.005)
    assert gradients.share[TIE_FROM_A_TO_C] == pytest.approx(-5.38, abs=0.005)
    assert not work.counterfactual.people["extra_heard"].any()
    assert not work.counterfactual.people["ahead"].any()


@pytest.mark.parametrize(("is_two_sided", "tolerance"), [(False, 0.08), (True, 1e-6)])
def test_the_mean_is_the_density_times_the_gain(is_two_sided, tolerance):
    model = example(is_two_sided)
    estimates = [differentiate_waiting(model, key)[0].threshold[0, C] for key in KEYS]
    assert np.mean(estimates) == pytest.approx(2 * DENSITY, rel=tolerance)
    assert (np.ptp(estimates) < 1e-9) == is_two_sided  # C's own draw adds no noise then
