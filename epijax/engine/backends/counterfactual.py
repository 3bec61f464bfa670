"""Means over exact runs as JAX operations, whose derivatives come from `kernels.gradient`.

JAX computes the shares and thresholds in `Cascades`, and carries derivatives in them back to any
parameter. Four primitives call the kernel on the host:

    chances    the chance that each person has adopted by each step
    forward    its derivative along tangents of the inputs, which is linear in them
    backward   the transpose of that, from which JAX makes reverse mode
    spread     the mean of a comparison of groups, and its gradient, which serves both modes

The runs are split into blocks for the threads. Numba is slow to import, so each function imports
the kernel when it is called.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

import jax
import numpy as np
from jax.interpreters import ad

from epijax.base.cores import keep_scratch_memory, memory_limit, usable_cores
from epijax.base.threads import in_threads
from epijax.engine.backends.host_primitive import Shape, host_primitive
from epijax.engine.kernels.ties import TiesBySpeaker, rounded_up
from epijax.errors import InputError

if TYPE_CHECKING:
    from epijax.engine.kernels.gradient.model import Derivatives, Model
    from epijax.engine.kernels.gradient.objective import Objective
    from epijax.engine.kernels.gradient.workspace import Workspace

Array = jax.Array | np.ndarray
Scratch = TypeVar("Scratch")

# On small networks counterfactuals are cheap, so we follow more of them, and on both sides.
_FEW_PEOPLE = 2000
_ROULETTE_FACTOR = 2.25
_ROULETTE_FACTOR_AMONG_FEW = 8.0

_UNREACHABLE_SHARE = 1.5
_MAX_ROUNDED_SHARE = 1.001

# A node is one person at one step.
_LEAST_BLOCK_RUNS = 4
_LEAST_BLOCK_WORK = 100_000  # runs times nodes
_MAX_BLOCKS = 64
_THREAD_BYTES_PER_NODE = 40
_THREAD_BYTES_PER_TIE = 16


class Cascades(NamedTuple):
    """Runs in which each non-adopter's threshold is known beforehand, in their `monotone` form.

    The first five fields have derivatives. Of rows by step, the last holds for all later steps.
    """

    share: Array  # (ties,), sorted by speaker
    threshold: Array  # (steps or 1, people)
    temperature: Array  # (people,)
    spontaneous: Array  # (at most steps, people) the chance of adopting unprompted
    seeds: Array  # (people,) the chance of being one
    certain: Array  # (people,) the step by which they adopt in any case; steps + 1 if none
    first_tie: Array  # (people + 1,), as in `TiesBySpeaker`
    listener: Array  # (ties,)
    keys: Array  # (runs, 4)
    noise: Array  # (2,) the fields of `monotone.Noise`


_DIFFERENTIABLE = ("share", "threshold", "temperature", "spontaneous", "seeds")


def adoption_chances(cascades: Cascades, steps: int) -> jax.Array:
    """(steps + 1, people) the mean adoption over the runs."""
    return _chances_p.bind(*cascades, steps=steps)[0]


def mean_spread(
    cascades: Cascades, by_step: jax.Array, portions: jax.Array, is_lowest: bool
) -> jax.Array:
    """The mean over the runs of the gap between groups, or of the lowest group's figure.

    A group's figure is the sum over people x of portions[x, group] * by_step[x's adoption step].

    Args:
        cascades: The runs.
        by_step: (steps + 2,) values, of which the last is for never adopting. It has no derivative.
        portions: (people, groups), with no derivative. A group with NaN in it is left out.
        is_lowest: Take the lowest figure, and not the highest less the lowest.
    """
    by_step, portions = jax.lax.stop_gradient((by_step, portions))
    return _spread_p.bind(*cascades, by_step, portions, is_lowest=is_lowest, wanted=())[0]


def refuse_second_derivative() -> NoReturn:
    raise InputError(
        "Expected has unbiased first derivatives only. For a second one, use Sigmoid or "
        "MessagePassing."
    )


# What the primitives compute on the host. Their operands are the fields of `Cascades` and then
# their own. The option `wanted` names the fields that have a tangent, or get a gradient.


def _split(operands: Sequence[Any]) -> tuple[Cascades, Sequence[Any]]:
    fields = len(Cascades._fields)
    return Cascades(*operands[:fields]), operands[fields:]


def _chances(*operands: np.ndarray, steps: int) -> list[np.ndarray] | None:
    from epijax.engine.kernels.gradient.base_run import BaseRun, allocate_base_run, count_adoptions

    cascades, _ = _split(operands)
    if not _is_valid(cascades):
        return None
    model = _kernel_model(cascades, steps)

    def run_block(keys: np.ndarray, run: BaseRun) -> list[np.ndarray]:
        counts = np.zeros((steps + 2, len(model.seeds)))
        count_adoptions(model, keys, run, counts)
        return [counts]

    # Counts are whole numbers, whose sum is the same in any blocks, so one for each core will do.
    (counts,) = _sum_over_runs(
        model, cascades.keys, run_block, lambda: allocate_base_run(model), blocks=usable_cores()
    )
    return [np.cumsum(counts[:-1], axis=0) / len(cascades.keys)]


def _forward(*operands: np.ndarray, steps: int, wanted: tuple[str, ...]) -> list[np.ndarray] | None:
    """Its own operands are the tangents of the wanted fields."""
    from epijax.engine.kernels.gradient.forward import add_tangents
    from epijax.engine.kernels.gradient.workspace import allocate_workspace

    cascades, given = _split(operands)
    if not _is_valid(cascades):
        return None
    model = _kernel_model(cascades, steps)
    tangents = _derivatives(cascades, dict(zip(wanted, map(_float64, given), strict=True)))

    def run_block(keys: np.ndarray, work: "Workspace") -> list[np.ndarray]:
        counts = np.zeros((steps + 2, len(model.seeds)))
        add_tangents(model, tangents, keys, work, counts)
        return [counts]

    (counts,) = _sum_over_runs(model, cascades.keys, run_block, lambda: allocate_workspace(model))
    return [np.cumsum(counts[:-1], axis=0) / len(cascades.keys)]


def _backward(*operands: np.ndarray, wanted: tuple[str, ...]) -> list[np.ndarray] | None:
    """Its own operand is the (steps + 1, people) cotangent of the chances."""
    from epijax.engine.kernels.gradient.objective import Objective

    cascades, (cotangent,) = _split(operands)
    if not _is_valid(cascades):
        return None
    # Who adopts at a step has adopted at all later ones. Never adopting has the value 0.
    from_then_on = np.cumsum(_float64(cotangent)[::-1], axis=0)[::-1]
    value = np.pad(from_then_on, ((0, 1), (0, 0)))
    objective = Objective(value=value, portions=np.zeros((0, 0)), is_gap=False)
    _, *gradients = _mean_and_gradients(cascades, objective, wanted)
    return gradients


def _spread(
    *operands: np.ndarray, is_lowest: bool, wanted: tuple[str, ...]
) -> list[np.ndarray] | None:
    """Its own operands are those of `mean_spread`. It returns the mean, and then the gradients."""
    from epijax.engine.kernels.gradient.objective import Objective

    cascades, (by_step, portions) = _split(operands)
    is_compared = ~np.isnan(portions).any(axis=0)
    if not _is_valid(cascades) or not is_compared.any():
        return None
    objective = Objective(
        value=np.repeat(_float64(by_step)[:, None], len(cascades.seeds), axis=1),
        portions=_float64(portions[:, is_compared]),
        is_gap=not is_lowest,
    )
    return _mean_and_gradients(cascades, objective, wanted)


def _mean_and_gradients(
    cascades: Cascades, objective: "Objective", wanted: tuple[str, ...]
) -> list[np.ndarray]:
    from epijax.engine.kernels.gradient.backward import add_gradients
    from epijax.engine.kernels.gradient.workspace import allocate_workspace

    model = _kernel_model(cascades, steps=len(objective.value) - 2)
    groups = objective.portions.shape[1]

    def run_block(keys: np.ndarray, work: "Workspace") -> list[np.ndarray]:
        gradients = {name: np.zeros(getattr(cascades, name).shape) for name in wanted}
        total = add_gradients(model, objective, keys, work, _derivatives(cascades, gradients))
        return [np.array(total), *gradients.values()]

    sums = _sum_over_runs(
        model, cascades.keys, run_block, lambda: allocate_workspace(model, groups)
    )
    return [total / len(cascades.keys) for total in sums]


def _is_valid(cascades: Cascades) -> bool:
    """The kernel checks nothing, and numbers out of range would overflow its whole weights."""
    return bool(
        ((cascades.share >= 0) & (cascades.share <= _MAX_ROUNDED_SHARE)).all()
        and ((cascades.seeds >= 0) & (cascades.seeds <= _MAX_ROUNDED_SHARE)).all()
        and ((cascades.spontaneous >= 0) & (cascades.spontaneous < 1)).all()
        and (cascades.temperature > 0).all()
        and np.isfinite(cascades.threshold).all()
    )


def _kernel_model(cascades: Cascades, steps: int) -> "Model":
    from epijax.engine.kernels.gradient.model import Model

    threshold = _float64(cascades.threshold)
    distribution, is_redrawn = cascades.noise
    has_few_people = len(cascades.seeds) <= _FEW_PEOPLE
    return Model(
        ties=TiesBySpeaker(
            first_tie=np.array(cascades.first_tie, np.uint32),
            listener=np.array(cascades.listener, np.uint32),
            weight=rounded_up(cascades.share),
        ),
        threshold=threshold,
        max_offset=_UNREACHABLE_SHARE - threshold.min(axis=0),
        certain_step=np.array(cascades.certain, np.int32),
        temperature=_float64(cascades.temperature),
        log_wait=np.log1p(-_float64(cascades.spontaneous)),
        seeds=_float64(cascades.seeds),
        distribution=int(distribution),
        is_redrawn=bool(is_redrawn),
        steps=steps,
        roulette_factor=_ROULETTE_FACTOR_AMONG_FEW if has_few_people else _ROULETTE_FACTOR,
        is_two_sided=has_few_people and not is_redrawn,
    )


def _derivatives(cascades: Cascades, by_name: Mapping[str, np.ndarray]) -> "Derivatives":
    """These arrays, and an empty one for each of the other fields."""
    from epijax.engine.kernels.gradient.model import Derivatives

    empty = {name: np.zeros((0,) * getattr(cascades, name).ndim) for name in _DIFFERENTIABLE}
    return Derivatives(**{**empty, **by_name})


def _float64(array: Array) -> np.ndarray:
    """A writable copy in C order. Numba would compile again for any other kind of array."""
    return np.array(array, np.float64, order="C")


def _sum_over_runs(
    model: "Model",
    keys: Array,
    run_block: Callable[[np.ndarray, Scratch], list[np.ndarray]],
    allocate: Callable[[], Scratch],
    blocks: int | None = None,
) -> list[np.ndarray]:
    """Add up `run_block` over blocks of the keys, on as many threads as cores and memory allow.

    By default the blocks do not depend on the number of threads, and they are added in order. So
    the rounding of the result does not depend on it either.
    """
    runs = len(keys)
    nodes = len(model.seeds) * (model.steps + 1)
    if blocks is None:
        blocks = min(runs // _LEAST_BLOCK_RUNS, _MAX_BLOCKS)
    blocks = max(min(blocks, runs, runs * nodes // _LEAST_BLOCK_WORK), 1)
    thread_bytes = nodes * _THREAD_BYTES_PER_NODE + len(model.ties.weight) * _THREAD_BYTES_PER_TIE
    threads = min(usable_cores(), blocks, memory_limit() // 2 // thread_bytes)

    keep_scratch_memory()
    this_thread = threading.local()

    def with_own_scratch(block_keys: np.ndarray) -> list[np.ndarray]:
        if not hasattr(this_thread, "scratch"):
            this_thread.scratch = allocate()
        return run_block(block_keys, this_thread.scratch)

    results = in_threads(with_own_scratch, np.array_split(np.array(keys), blocks), threads)
    sums = next(results)
    for parts in results:
        for total, part in zip(sums, parts, strict=True):
            total += part
    return sums


# The primitives, and how JAX differentiates them.


def _shape_of_chances(*operands: Any, steps: int, **_options: Any) -> list[Shape]:
    cascades, _ = _split(operands)
    return [(steps + 1, *cascades.seeds.shape)]


def _shapes_of_gradients(*operands: Any, wanted: tuple[str, ...], **_options: Any) -> list[Shape]:
    cascades, _ = _split(operands)
    return [getattr(cascades, name).shape for name in wanted]


def _shapes_of_spread(*operands: Any, **options: Any) -> list[Shape]:
    return [(), *_shapes_of_gradients(*operands, **options)]


def _nonzero_tangents(tangents: Sequence[Any]) -> dict[str, jax.Array]:
    of_cascades, _ = _split(tangents)
    by_name = {name: getattr(of_cascades, name) for name in _DIFFERENTIABLE}
    return {name: tangent for name, tangent in by_name.items() if not isinstance(tangent, ad.Zero)}


def _chances_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any], *, steps: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    nonzero = _nonzero_tangents(tangents)
    chances = _chances_p.bind(*primals, steps=steps)
    tangent = _forward_p.bind(*primals, *nonzero.values(), steps=steps, wanted=tuple(nonzero))
    return chances, tangent


def _forward_transpose(
    cotangents: Sequence[Any], *operands: Any, steps: int, wanted: tuple[str, ...]
) -> list[jax.Array | None]:
    (cotangent,) = cotangents
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    cascades, _ = _split(operands)
    gradients = _backward_p.bind(*cascades, cotangent, wanted=wanted)
    return [None] * len(cascades) + gradients


def _spread_jvp(
    primals: Sequence[jax.Array],
    tangents: Sequence[Any],
    *,
    is_lowest: bool,
    wanted: tuple[str, ...],
) -> tuple[list[jax.Array], list[Any]]:
    if wanted:  # this call already returns gradients
        refuse_second_derivative()
    nonzero = _nonzero_tangents(tangents)
    mean, *gradients = _spread_p.bind(*primals, is_lowest=is_lowest, wanted=tuple(nonzero))
    pairs = zip(gradients, nonzero.values(), strict=True)
    return [mean], [sum((gradient * tangent).sum() for gradient, tangent in pairs)]


def _refusing_jvp(*_: Any, **_options: Any) -> NoReturn:
    refuse_second_derivative()


_chances_p = host_primitive("epijax_chances", _chances, _shape_of_chances)
_forward_p = host_primitive("epijax_chances_forward", _forward, _shape_of_chances)
_backward_p = host_primitive("epijax_chances_backward", _backward, _shapes_of_gradients)
_spread_p = host_primitive("epijax_spread", _spread, _shapes_of_spread)

ad.primitive_jvps[_chances_p] = _chances_jvp
ad.primitive_jvps[_forward_p] = _refusing_jvp
ad.primitive_jvps[_backward_p] = _refusing_jvp
ad.primitive_jvps[_spread_p] = _spread_jvp
ad.primitive_transposes[_forward_p] = _forward_transpose
