"""The chance that each person has adopted by each step, as a JAX operation on the Numba kernels.

It is a primitive with a linear one for its tangent, so that it has both modes of derivative.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from epijax.base.cores import keep_scratch_memory, memory_limit, usable_cores
from epijax.errors import InputError

# Sums are taken within blocks of runs and then over the blocks, whatever the number of threads.
_LEAST_BLOCK, _MOST_BLOCKS = 4, 64
# Among few people no counterfactual is dear, so more of them repay their time in precision.
_FEW_PEOPLE = 2000
_BYTES_PER_NODE, _BYTES_PER_TIE = 40, 16  # of one thread
_LEAST_BLOCK_WORK = 100_000  # runs times nodes


class Cascades(NamedTuple):
    """Runs in which each non-adopter's threshold is known beforehand. The first five may vary."""

    share: Any  # (ties,), sorted by speaker
    threshold: Any  # (steps or 1, people)
    temperature: Any  # (people,)
    spontaneous: Any  # (at most steps, people)
    seeds: Any  # (people,) the chance of being one
    certain: Any  # (people,) the step by which they adopt in any case
    first_tie: Any  # (people + 1,)
    listener: Any  # (ties,)
    keys: Any  # (runs, 4)
    law: Any  # (1,) its place in `LAWS`


_VARYING, _FIELDS = 5, len(Cascades._fields)


def adoption_chances(cascades: Cascades, steps: int) -> jax.Array:
    """(steps + 1, people) the mean adoption over the runs."""
    return _kernel_p.bind(*cascades, mode="chances", steps=steps, asked=())[0]


def mean_spread(
    cascades: Cascades, by_step: jax.Array, portions: jax.Array, is_lowest: bool
) -> jax.Array:
    """The mean over the runs of the highest less the lowest of some sums, or of the lowest.

    Sum k is that of portions[x, k] * by_step[x's step], and is left out if its portions are NaN.
    The last of (steps + 2,) `by_step` is for never. Neither has a derivative.
    """
    fixed = jax.lax.stop_gradient((by_step, portions))
    mode = "lowest" if is_lowest else "spread"
    return _kernel_p.bind(*cascades, *fixed, mode=mode, steps=len(by_step) - 2, asked=())[0]


def refuse_second_derivative() -> NoReturn:
    raise InputError(
        "Expected has unbiased first derivatives only. For a second one, use Sigmoid or "
        "MessagePassing."
    )


def _shapes(*operands: Any, mode: str, steps: int, asked: tuple[int, ...]) -> list[Any]:
    """`asked` lists the fields that have a tangent, or get a derivative."""
    seeds, slopes = Cascades(*operands[:_FIELDS]).seeds, [operands[at].shape for at in asked]
    chances = [(steps + 1, *seeds.shape)]
    shapes = {"chances": chances, "forward": chances, "backward": slopes}.get(mode, [(), *slopes])
    return [jax.core.ShapedArray(shape, seeds.dtype) for shape in shapes]


def _call(*operands: Any, **options: Any) -> list[jax.Array]:
    shapes = [jax.ShapeDtypeStruct(one.shape, one.dtype) for one in _shapes(*operands, **options)]
    is_wide = shapes[0].dtype == np.float64

    # The callback's thread may have another setting of the precision, so float64 goes as words.
    def packed(value: Any) -> Any:
        return (
            jax.lax.bitcast_convert_type(value, jnp.uint32) if value.dtype == np.float64 else value
        )

    def on_host(*given: Any) -> list[np.ndarray]:
        arrays = [
            np.asarray(one).view(kind).reshape(shape)
            for one, (kind, shape) in zip(given, layouts, strict=True)
        ]
        found = [np.array(one, shapes[0].dtype, order="C") for one in _compute(arrays, **options)]
        return [one[..., None].view(np.uint32) for one in found] if is_wide else found

    layouts = [(one.dtype, one.shape) for one in operands]
    found = jax.pure_callback(
        on_host, jax.eval_shape(partial(jax.tree.map, packed), shapes), *map(packed, operands)
    )
    return [jax.lax.bitcast_convert_type(one, jnp.float64) for one in found] if is_wide else found


def _jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, mode: str, steps: int, asked: Any
) -> Any:
    if asked:
        refuse_second_derivative()
    asked = tuple(at for at in range(_VARYING) if not isinstance(tangents[at], ad.Zero))
    changes, bind = [tangents[at] for at in asked], partial(_kernel_p.bind, *primals, steps=steps)
    if mode == "chances":
        return bind(mode=mode, asked=()), bind(*changes, mode="forward", asked=asked)
    value, *slopes = bind(mode=mode, asked=asked)
    return [value], [sum((slope * one).sum() for slope, one in zip(slopes, changes, strict=True))]


def _transpose(cotangents: Sequence[Any], *operands: Any, mode: str, **options: Any) -> list[Any]:
    if isinstance(cotangents[0], ad.Zero):
        return [None] * len(operands)
    slopes = _kernel_p.bind(*operands[:_FIELDS], cotangents[0], mode="backward", **options)
    return [None] * _FIELDS + slopes


def _batch(operands: Sequence[Any], axes: Sequence[Any], **options: Any) -> Any:
    """One after the other, as each takes all the cores."""
    mapped = {
        at: jnp.moveaxis(operands[at], axis, 0) for at, axis in enumerate(axes) if axis is not None
    }

    def one(own: dict[int, Any]) -> list[jax.Array]:
        return _kernel_p.bind(
            *(own.get(at, shared) for at, shared in enumerate(operands)), **options
        )

    found = jax.lax.map(one, mapped)
    return found, [0] * len(found)


_kernel_p = Primitive("epijax_cascades")
_kernel_p.multiple_results = True
_kernel_p.def_impl(_call)
_kernel_p.def_abstract_eval(_shapes)
mlir.register_lowering(_kernel_p, mlir.lower_fun(_call, multiple_results=True), cacheable=False)
ad.primitive_jvps[_kernel_p] = _jvp
ad.primitive_transposes[_kernel_p] = _transpose
batching.primitive_batchers[_kernel_p] = _batch


def _compute(
    arrays: list[np.ndarray], *, mode: str, steps: int, asked: tuple[int, ...]
) -> list[Any]:
    from epijax.engine.kernels import cascades, estimator, events  # Numba is slow to import

    given, extra = (
        Cascades(*arrays[:_FIELDS]),
        [np.array(one, float, order="C") for one in arrays[_FIELDS:]],
    )
    people, empty = len(given.seeds), np.zeros((0, 0))
    value, portions = empty, empty
    if mode == "backward":  # adopting at a step counts for it and all later ones
        value = np.pad(np.cumsum(extra[0][::-1], axis=0)[::-1], ((0, 1), (0, 0)))
    elif mode in ("spread", "lowest"):
        value = np.repeat(extra[0][:, None], people, axis=1)
        portions = np.ascontiguousarray(extra[1][:, ~np.isnan(extra[1]).any(axis=0)])
    if not _is_valid(given) or (len(portions) and not portions.size):
        # Traced values cannot be refused, and the kernels check nothing.
        shapes = _shapes(*arrays, mode=mode, steps=steps, asked=asked)
        return [np.full(one.shape, np.nan) for one in shapes]
    threshold, summary = (
        np.array(given.threshold, float, order="C"),
        cascades.Summary(value, portions, mode != "spread"),
    )
    model = cascades.Model(
        first_tie=np.array(given.first_tie, np.uint32),
        listener=np.array(given.listener, np.uint32),
        weight=events.whole_weights(given.share, given.listener),
        threshold=threshold,
        ceiling=1.5 - threshold.min(axis=0),
        certain=np.array(given.certain, np.int32),
        temperature=np.array(given.temperature, float),
        log_wait=np.log1p(-np.array(given.spontaneous, float, order="C")),
        seeds=np.array(given.seeds, float),
        law=int(given.law[0]),
        steps=steps,
        keep=8.0 if people <= _FEW_PEOPLE else 2.25,
        is_two_sided=people <= _FEW_PEOPLE,
    )

    def block(work: Any, keys: np.ndarray) -> list[Any]:
        change = np.zeros((steps + 2, people)) if mode in ("chances", "forward") else empty
        if mode == "chances":
            cascades.count_steps(model, work, keys, change)
            return [change]
        own = extra if mode == "forward" else [np.zeros(given[at].shape) for at in asked]
        chosen = dict(zip(asked, own, strict=True))
        slopes = (chosen.get(at, np.zeros((0,) * given[at].ndim)) for at in range(_VARYING))
        total = estimator.differentiate(
            model, summary, work, keys, estimator.Slopes(*slopes), change
        )
        return {"forward": [change], "backward": own}.get(mode, [total, *own])

    make_work = partial(cascades.make_work, model, portions.shape[1])
    runs, nodes = len(given.keys), people * (steps + 1)
    # Counts are whole, so they add up alike in any blocks.
    count = usable_cores() if mode == "chances" else min(runs // _LEAST_BLOCK, _MOST_BLOCKS)
    count = max(min(count, runs, runs * nodes // _LEAST_BLOCK_WORK), 1)
    keys = np.array_split(np.array(given.keys), count)
    blocks = _in_blocks(block, make_work, keys, nodes, len(given.share))
    sums = next(blocks)
    for parts in blocks:
        for at, part in enumerate(parts):
            sums[at] += part
    if mode in ("chances", "forward"):
        sums = [np.cumsum(sums[0][:-1], axis=0)]
    return [one / len(given.keys) for one in sums]


def _is_valid(given: Cascades) -> bool:
    in_unit = all(((one >= 0) & (one <= 1.001)).all() for one in (given.share, given.seeds))
    chances = (given.spontaneous >= 0).all() and (given.spontaneous < 1).all()
    return bool(
        in_unit and chances and (given.temperature > 0).all() and np.isfinite(given.threshold).all()
    )


def _in_blocks(
    block: Callable[[Any, np.ndarray], list[Any]],
    make_work: Callable[[], Any],
    blocks: list[np.ndarray],
    nodes: int,
    ties: int,
) -> Iterator[list[Any]]:
    """Each block's results in order, from as many threads as the cores and the memory allow."""
    keep_scratch_memory()
    fitting = memory_limit() // 2 // (nodes * _BYTES_PER_NODE + ties * _BYTES_PER_TIE)
    count = max(min(usable_cores(), len(blocks), fitting), 1)
    if count == 1:
        yield from map(partial(block, make_work()), blocks)
        return
    own, pending = threading.local(), deque[Future]()

    def on_thread(some: np.ndarray) -> list[Any]:
        own.work = getattr(own, "work", None) or make_work()
        return block(own.work, some)

    with ThreadPoolExecutor(count) as threads:
        for some in blocks:
            pending.append(threads.submit(on_thread, some))
            if len(pending) > 3 * count:  # which bounds the results in memory
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
