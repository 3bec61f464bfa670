"""Means over exact runs as JAX operations, whose derivatives come from `kernels.gradient`.

JAX computes the shares and thresholds in `Cascades`, and carries derivatives in them back to any
parameter. Three primitives call the kernel on the host:

    means      the chance that each person has adopted by each step, and the groups' extremes
    forward    their derivative along tangents of the inputs, which is linear in those
    backward   the transpose of that, from which JAX makes reverse mode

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
from epijax.base.meshes import varying_like
from epijax.base.threads import in_threads
from epijax.engine.backends.host_primitive import Shape, host_primitive
from epijax.engine.kernels.ties import WEIGHT_SCALE, TiesBySpeaker, first_ties, rounded_up
from epijax.errors import InputError

if TYPE_CHECKING:
    from epijax.engine.kernels.gradient.groups import Groups
    from epijax.engine.kernels.gradient.model import Derivatives, Model
    from epijax.engine.kernels.gradient.workspace import Workspace

Array = jax.Array | np.ndarray
Scratch = TypeVar("Scratch")

# On small networks counterfactuals are cheap, so we follow more of them, and on both sides.
_FEW_PEOPLE = 2000
_ROULETTE_FACTOR = 2.25
_ROULETTE_FACTOR_AMONG_FEW = 8.0
# However unlikely their records are, each run follows those of this many people, or of this part.
_LEAST_FOLLOWED = 8
_LEAST_PART_FOLLOWED = 1 / 32

# A whole weight that is too small to change a run, and just too large to be lost in rounding.
_TRACE = 8
_NEARLY_SURE = 7.0  # the hazard of a try that fails once in a thousand times

_UNREACHABLE_SHARE = 1.5
_MAX_ROUNDED_SHARE = 1.001

# A node is one person at one step.
_LEAST_BLOCK_RUNS = 4
_LEAST_BLOCK_WORK = 100_000  # runs times nodes
_MOST_BLOCK_WORK = 20_000_000  # Ctrl-C waits for the end of a block
_MAX_BLOCKS = 64  # unless they would be larger than that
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
    members: Array  # (groups, people) of bool. It has no rows if no groups are to be compared.
    waits: Array  # (people,) whether their waiting counts
    heads: Array  # (2, groups) by which adoption and waiting are divided; 0 leaves a group out


_DIFFERENTIABLE = ("share", "threshold", "temperature", "spontaneous", "seeds")


class Means(NamedTuple):
    """Over the runs."""

    adoption: jax.Array  # (steps + 1, people)
    # (2, 2) a row for adoption and one for waiting, each with the highest and the lowest group's.
    extremes: jax.Array


def cascade_means(cascades: Cascades, steps: int) -> Means:
    """Means that JAX can differentiate once, in either mode."""
    return Means(*_means_p.bind(*varying_like(cascades), steps=steps))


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


def _means(*operands: np.ndarray, steps: int) -> list[np.ndarray] | None:
    from epijax.engine.kernels.gradient.base_run import BaseRun, allocate_base_run, count_adoptions
    from epijax.engine.kernels.gradient.groups import allocate_tally

    cascades, _ = _split(operands)
    if not _is_valid(cascades):
        return None
    model = kernel_model(cascades, steps)
    keys = np.array(cascades.keys)
    extremes = np.zeros((len(keys), 2, 2))

    def run_block(block: slice, run: BaseRun) -> list[np.ndarray]:
        counts = np.zeros((steps + 2, len(model.seeds)))
        tally = allocate_tally(model.groups)
        count_adoptions(model, keys[block], run, tally, counts, extremes[block])
        return [counts]

    # Counts are whole numbers, whose sum is the same in any blocks, so one for each core will do.
    (counts,) = sum_over_runs(model, len(keys), run_block, allocate_base_run, usable_cores())
    return [np.cumsum(counts[:-1], axis=0) / len(keys), extremes.mean(axis=0)]


def _forward(*operands: np.ndarray, steps: int, wanted: tuple[str, ...]) -> list[np.ndarray] | None:
    """Its own operands are the tangents of the wanted fields."""
    from epijax.engine.kernels.gradient.forward import Response, add_tangents
    from epijax.engine.kernels.gradient.workspace import allocate_workspace

    cascades, given = _split(operands)
    if not _is_valid(cascades):
        return None
    model = _just_inside(kernel_model(cascades, steps), wanted)
    keys = np.array(cascades.keys)
    tangents = _derivatives(cascades, dict(zip(wanted, map(_float64, given), strict=True)))

    def run_block(block: slice, work: "Workspace") -> list[np.ndarray]:
        counts = np.zeros((steps + 1, len(model.seeds)))
        response = Response(counts=counts, extremes=np.zeros((2, 2)))
        add_tangents(model, tangents, keys[block], work, response)
        return list(response)

    counts, extremes = sum_over_runs(model, len(keys), run_block, allocate_workspace)
    return [np.cumsum(counts, axis=0) / len(keys), extremes / len(keys)]


def _backward(*operands: np.ndarray, wanted: tuple[str, ...]) -> list[np.ndarray] | None:
    """Its own operands are the cotangents of the `Means`."""
    from epijax.engine.kernels.gradient.backward import add_gradients
    from epijax.engine.kernels.gradient.objective import Objective
    from epijax.engine.kernels.gradient.workspace import allocate_workspace

    cascades, (of_adoption, of_extremes) = _split(operands)
    if not _is_valid(cascades):
        return None
    if not of_extremes.any():
        cascades = cascades._replace(members=cascades.members[:0], heads=cascades.heads[:, :0])
    model = _just_inside(kernel_model(cascades, steps=len(of_adoption) - 1), wanted)
    keys = np.array(cascades.keys)
    # Who adopts at a step has adopted at all later ones.
    from_then_on = np.cumsum(_float64(of_adoption)[::-1], axis=0)[::-1]
    objective = Objective(value=_float64(from_then_on), extreme_weights=_float64(of_extremes))

    def run_block(block: slice, work: "Workspace") -> list[np.ndarray]:
        gradients = {name: np.zeros(getattr(cascades, name).shape) for name in wanted}
        add_gradients(model, objective, keys[block], work, _derivatives(cascades, gradients))
        return list(gradients.values())

    sums = sum_over_runs(model, len(keys), run_block, allocate_workspace)
    return [total / len(keys) for total in sums]


def _is_valid(cascades: Cascades) -> bool:
    """The kernel checks nothing, and numbers out of range would overflow its whole weights."""
    return bool(
        ((cascades.share >= 0) & (cascades.share <= _MAX_ROUNDED_SHARE)).all()
        and ((cascades.seeds >= 0) & (cascades.seeds <= _MAX_ROUNDED_SHARE)).all()
        and ((cascades.spontaneous >= 0) & (cascades.spontaneous < 1)).all()
        and (cascades.temperature > 0).all()
        and np.isfinite(cascades.threshold).all()
    )


def kernel_model(cascades: Cascades, steps: int) -> "Model":
    """Concrete cascades, as the kernels read them."""
    from epijax.engine.kernels.gradient.model import Model

    threshold = _float64(cascades.threshold)
    distribution, is_redrawn = cascades.noise
    people = len(cascades.seeds)
    has_few_people = people <= _FEW_PEOPLE
    return Model(
        ties=TiesBySpeaker(
            first_tie=np.array(cascades.first_tie, np.uint32),
            listener=np.array(cascades.listener, np.uint32),
            weight=rounded_up(cascades.share),
        ),
        groups=_groups(cascades),
        threshold=threshold,
        max_offset=_UNREACHABLE_SHARE - threshold.min(axis=0),
        least_heard=np.ones(people, np.int32),
        certain_step=np.array(cascades.certain, np.int32),
        temperature=_float64(cascades.temperature),
        log_wait=np.log1p(-_float64(cascades.spontaneous)),
        spontaneous_people=np.flatnonzero(cascades.spontaneous.any(axis=0)),
        seeds=_float64(cascades.seeds),
        distribution=int(distribution),
        is_redrawn=bool(is_redrawn),
        steps=steps,
        roulette_factor=_ROULETTE_FACTOR_AMONG_FEW if has_few_people else _ROULETTE_FACTOR,
        least_chance=min(max(_LEAST_FOLLOWED / people, _LEAST_PART_FOLLOWED), 1.0),
        is_two_sided=has_few_people and not is_redrawn,
    )


def _groups(cascades: Cascades) -> "Groups":
    from epijax.engine.kernels.gradient.groups import Groups

    member, group = np.nonzero(cascades.members.T)
    heads = _float64(cascades.heads)
    return Groups(
        first_membership=first_ties(member, len(cascades.seeds)),
        group=group.astype(np.uint32),
        waits=np.array(cascades.waits),
        per_head=1 / np.where(heads > 0, heads, np.nan),
    )


def _just_inside(model: "Model", wanted: tuple[str, ...]) -> "Model":
    """With a trace in place of each payment or weight of 0, so that its derivative points inwards.

    A derivative sees a lead only where it rises, and under a payment of 0 it stays level.
    """
    from epijax.engine.kernels.noise import EXPONENTIAL

    if model.is_redrawn:  # every step counts then
        return model
    if "threshold" in wanted:
        paid_so_far = np.arange(len(model.threshold))[:, None] * (_TRACE / WEIGHT_SCALE)
        model = model._replace(threshold=model.threshold - paid_so_far)
    ties = model.ties
    is_cascade = model.distribution == EXPONENTIAL
    if "share" in wanted and is_cascade and not model.is_two_sided:
        # A try that all but never fails shows only in the counterfactual in which it does.
        hazards = ties.weight / WEIGHT_SCALE / model.temperature[ties.listener]
        model = model._replace(is_two_sided=bool((hazards > _NEARLY_SURE).any()))
    if "share" in wanted and (is_silent := ties.weight == 0).any():
        model = model._replace(
            ties=ties._replace(weight=ties.weight + _TRACE * is_silent.astype(np.int32))
        )
        if not is_cascade:  # any other model has offsets that a trace would reach
            traces = _TRACE * np.bincount(ties.listener[is_silent], minlength=len(model.seeds))
            model = model._replace(least_heard=(1 + traces).astype(np.int32))
    return model


def _derivatives(cascades: Cascades, by_name: Mapping[str, np.ndarray]) -> "Derivatives":
    """These arrays, and an empty one for each of the other fields."""
    from epijax.engine.kernels.gradient.model import Derivatives

    empty = {name: np.zeros((0,) * getattr(cascades, name).ndim) for name in _DIFFERENTIABLE}
    return Derivatives(**{**empty, **by_name})


def _float64(array: Array) -> np.ndarray:
    """A writable copy in C order. Numba would compile again for any other kind of array."""
    return np.array(array, np.float64, order="C")


def sum_over_runs(
    model: "Model",
    runs: int,
    run_block: Callable[[slice, Scratch], list[np.ndarray]],
    allocate: Callable[["Model"], Scratch],
    blocks: int | None = None,
) -> list[np.ndarray]:
    """Add up `run_block` over blocks of the runs, on as many threads as cores and memory allow.

    By default the blocks do not depend on the number of threads, and they are added in order. So
    the rounding of the result does not depend on it either.
    """
    nodes = len(model.seeds) * (model.steps + 1)
    if blocks is None:
        blocks = min(runs // _LEAST_BLOCK_RUNS, _MAX_BLOCKS)
    blocks = max(min(blocks, runs, runs * nodes // _LEAST_BLOCK_WORK), 1)
    blocks = max(blocks, min(runs * nodes // _MOST_BLOCK_WORK, runs))
    thread_bytes = nodes * _THREAD_BYTES_PER_NODE + len(model.ties.weight) * _THREAD_BYTES_PER_TIE
    threads = min(usable_cores(), blocks, memory_limit() // 2 // thread_bytes)

    keep_scratch_memory()
    this_thread = threading.local()

    def with_own_scratch(block: slice) -> list[np.ndarray]:
        if not hasattr(this_thread, "scratch"):
            this_thread.scratch = allocate(model)
        return run_block(block, this_thread.scratch)

    bounds = [runs * block // blocks for block in range(blocks + 1)]
    results = in_threads(with_own_scratch, map(slice, bounds, bounds[1:]), threads)
    sums = next(results)
    for parts in results:
        for total, part in zip(sums, parts, strict=True):
            total += part
    return sums


# The primitives, and how JAX differentiates them.


def _shapes_of_means(*operands: Any, steps: int, **_options: Any) -> list[Shape]:
    cascades, _ = _split(operands)
    return [(steps + 1, *cascades.seeds.shape), (2, 2)]


def _shapes_of_gradients(*operands: Any, wanted: tuple[str, ...], **_options: Any) -> list[Shape]:
    cascades, _ = _split(operands)
    return [getattr(cascades, name).shape for name in wanted]


def _means_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any], *, steps: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    of_cascades, _ = _split(tangents)
    given = {name: getattr(of_cascades, name) for name in _DIFFERENTIABLE}
    nonzero = {name: tangent for name, tangent in given.items() if not isinstance(tangent, ad.Zero)}
    means = _means_p.bind(*primals, steps=steps)
    return means, _forward_p.bind(*primals, *nonzero.values(), steps=steps, wanted=tuple(nonzero))


def _forward_transpose(
    cotangents: Sequence[Any], *operands: Any, steps: int, wanted: tuple[str, ...]
) -> list[jax.Array | None]:
    if all(isinstance(cotangent, ad.Zero) for cotangent in cotangents):
        return [None] * len(operands)
    cascades, _ = _split(operands)
    gradients = _backward_p.bind(*cascades, *map(ad.instantiate_zeros, cotangents), wanted=wanted)
    return [None] * len(cascades) + gradients


def _refusing_jvp(*_: Any, **_options: Any) -> NoReturn:
    refuse_second_derivative()


_means_p = host_primitive("epijax_means", _means, _shapes_of_means)
_forward_p = host_primitive("epijax_means_forward", _forward, _shapes_of_means)
_backward_p = host_primitive("epijax_means_backward", _backward, _shapes_of_gradients)

ad.primitive_jvps[_means_p] = _means_jvp
ad.primitive_jvps[_forward_p] = _refusing_jvp
ad.primitive_jvps[_backward_p] = _refusing_jvp
ad.primitive_transposes[_forward_p] = _forward_transpose
