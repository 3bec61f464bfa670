"""The search for a plan that is made once: how many chains walk, how long and how hot."""

from collections.abc import Sequence

import numpy as np

from epijax.planning.search.chains import Chain, StateMaker, run_chains
from epijax.planning.search.cooling import CoolingSchedule, Wave

# The work of all chains together, at an effort of 1.
_WORK_PER_PERSON = 2.5e6
_WORK_RANGE = 4e7, 8e9
_WORK_RANGE_ON_DRAWS = 4e7, 1.6e9  # with more, a walk only fits its few draws better

# Small problems gain from more chains, and large ones from longer chains.
_PEOPLE_TIMES_CHAINS = 1200
_MOST_CHAINS = 24
_MOST_CHAINS_ON_DRAWS = 4
_BOLDNESSES = 1.0, 0.5, 0.0  # which the chains take in turn

_WAVES = 4
_MOST_STAGES_PER_WAVE = 20
_LEAST_WORK_PER_STAGE = 2e4  # shorter stages would spend their time in Python
# The first and the last temperature. A mean over draws moves by fractions of a person, so it wants
# a cooler walk.
_TEMPERATURES = 0.7, 0.07
_TEMPERATURES_ON_DRAWS = 0.15, 0.02
_ADAPTATION_TIMES_PEOPLE = 0.3  # so the multiplier changes by about 35% while each is tried once


def search_payments(
    make_state: StateMaker,
    starts: Sequence[np.ndarray],
    generator: np.random.Generator,
    *,
    draws: int | None,
    effort: float,
    progress: bool,
) -> list[np.ndarray]:
    """Each chain's best plan, as fixed payments.

    Args:
        make_state: Gives a state of shortfall offers if `draws` is None, and else of fixed ones.
        starts: Plans, which the chains take in turn. Someone must be payable or markable.
        generator: The source of every chain's generator.
        draws: How many each wave walks on, or None if the thresholds are known.
        effort: Scales the work.
        progress: Whether to show a bar.
    """
    people = len(starts[0])
    pairs = round(_PEOPLE_TIMES_CHAINS / people / 2)
    most_chains = _MOST_CHAINS if draws is None else _MOST_CHAINS_ON_DRAWS
    chain_count = int(np.clip(2 * pairs, 2, most_chains))
    chains = [
        Chain(starts[index % len(starts)], own_generator, _BOLDNESSES[index % len(_BOLDNESSES)])
        for index, own_generator in enumerate(generator.spawn(chain_count))
    ]
    work_range = _WORK_RANGE if draws is None else _WORK_RANGE_ON_DRAWS
    work = effort * float(np.clip(_WORK_PER_PERSON * people, *work_range)) / chain_count
    run_chains(chains, _schedule(people, draws, work), make_state, progress=progress)
    return [chain.state.as_fixed_payments(chain.best_plan) for chain in chains]


def _schedule(people: int, draws: int | None, work: float) -> CoolingSchedule:
    """Each wave goes on cooling where the last one stopped, and overspends less."""
    hottest, coolest = _TEMPERATURES if draws is None else _TEMPERATURES_ON_DRAWS
    stages = int(np.clip(work / _WAVES / _LEAST_WORK_PER_STAGE, 2, _MOST_STAGES_PER_WAVE))
    temperatures = np.geomspace(hottest, coolest, _WAVES * stages).reshape(_WAVES, stages)
    waves = tuple(
        Wave(draws=draws or 1, overspend=1 - index / _WAVES, hottest=row[0], coolest=row[-1])
        for index, row in enumerate(temperatures)
    )
    return CoolingSchedule(
        waves=waves,
        stages_per_wave=stages,
        work=work,
        adaptation=_ADAPTATION_TIMES_PEOPLE / people,
    )
