"""The payments of a controller that knows every threshold, against which `compare` sets others."""

import jax
import numpy as np

from epijax.base.threads import in_threads
from epijax.dynamics.protocol import ADOPT
from epijax.model.noise import Drawn, Sampled
from epijax.model.random_rules import drawn_rule
from epijax.model.scenario import Scenario
from epijax.planning.mpc import MPC, first_situation, settings_of
from epijax.planning.replanning import informed_cuts


def informed_inputs(
    scenario: Scenario, controller: MPC, steps: int, keys: np.ndarray
) -> np.ndarray:
    """(steps, people, runs) the inputs of a plan for each run's own thresholds.

    Args:
        scenario: The people as they really are.
        controller: Its limits and its effort hold. It must assume the rule that really runs.
        steps: The length of a run.
        keys: (2, runs) from which the runs are drawn.
    """
    situation = jax.device_get(first_situation(controller, scenario, steps))
    settings = settings_of(controller, scenario)
    drawn = jax.device_get(_draws_of_runs(controller.assumed_rule(scenario), scenario, keys))

    def cuts_in(run: int) -> np.ndarray:
        offsets = drawn.offsets[ADOPT][run]
        cuts = informed_cuts(situation, settings, offsets, drawn.spontaneous_step[run])
        return np.roll(cuts, -1, axis=0).astype(np.float32)  # its first row is step -1, and is 0

    cuts = np.stack(list(in_threads(cuts_in, range(keys.shape[1]))), axis=-1)
    return cuts / -np.asarray(scenario.responsiveness)[None, :, None]


@jax.jit
def _draws_of_runs(rule: Sampled, scenario: Scenario, keys: jax.Array) -> Drawn:
    """With the runs on the first axis."""
    return jax.vmap(lambda key: drawn_rule(rule, scenario, key).draws_for(scenario), 1)(keys)
