"""A controller's search on the host, called from inside a compiled run."""

import hashlib
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from epijax.base.cores import has_host_device, usable_cores
from epijax.base.interrupts import interruptible
from epijax.base.threads import in_threads
from epijax.errors import InputError
from epijax.model.noise import FAR
from epijax.planning.replanning import SITUATION_NDIMS, ControllerSettings, Replanner, Situation

_MOST_OPENINGS = 16
_openings: dict[bytes, np.ndarray] = {}  # by the digest of their situation, the oldest first
_openings_lock = threading.Lock()


class Request(NamedTuple):
    """The arrays that go to the host for one decision."""

    situation: Situation
    has_plan: Any  # () whether the situation's offers are worth revising
    rule_seed: Any  # (2,) the seed of the assumed rule


_REQUEST_NDIMS = Request(situation=SITUATION_NDIMS, has_plan=0, rule_seed=1)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def decide(settings: ControllerSettings, request: Request) -> tuple[jax.Array, jax.Array]:
    """The (people,) cuts to pay for now, and the (people, 4) offers for the next step."""
    if not has_host_device():
        raise InputError(
            "MPC searches on the CPU, and JAX has no CPU back end here. Add it, as in "
            "JAX_PLATFORMS=cuda,cpu."
        )
    shapes = (
        jax.ShapeDtypeStruct(request.situation.resistivity.shape, jnp.float32),
        jax.ShapeDtypeStruct(request.situation.offers.shape, jnp.float32),
    )
    on_host = interruptible(partial(_decide_batch, settings))
    narrowed = jax.tree.map(_in_32_bits, request)
    return jax.pure_callback(on_host, shapes, narrowed, vmap_method="expand_dims")


@decide.defjvp
def _refuse_gradient(*_: Any) -> Any:
    raise InputError(
        "MPC searches at every step, and so has no gradient. Sweep it, or train a NeuralPolicy."
    )


def with_rule_seed(settings: ControllerSettings, rule_seed: Any) -> ControllerSettings:
    """With the (2,) words of a rule's seed above the controller's own. Zeros change nothing."""
    high, low = np.asarray(rule_seed).astype(np.uint32).tolist()
    return settings._replace(random_seed=settings.random_seed + (high << 96) + (low << 64))


def _in_32_bits(array: jax.Array) -> jax.Array:
    """The callback's thread may not have 64 bits switched on."""
    return array.astype(jnp.float32 if jnp.issubdtype(array.dtype, jnp.floating) else jnp.int32)


def _decide_batch(settings: ControllerSettings, batch: Request) -> tuple[np.ndarray, np.ndarray]:
    """Decide for each run of a batch, on all cores, and only once for runs that are alike."""
    batch_shape, requests = _unbatched(batch)
    digests = [_digest(jax.tree.leaves(request)) for request in requests]
    distinct = dict(zip(digests, requests, strict=True))
    threads = min(usable_cores(), len(distinct))
    decisions = in_threads(partial(_decide_one, settings), distinct.values(), threads)
    by_digest = dict(zip(distinct, decisions, strict=True))

    def batched(*arrays: np.ndarray) -> np.ndarray:
        return np.array(arrays, np.float32).reshape(batch_shape + arrays[0].shape)

    return jax.tree.map(batched, *(by_digest[digest] for digest in digests))


def _unbatched(batch: Request) -> tuple[tuple[int, ...], list[Request]]:
    """The shape of the leading axes that `vmap` has added, and the request at each place."""
    leaves, structure = jax.tree.flatten(batch)
    arrays = [np.asarray(leaf) for leaf in leaves]
    pairs = list(zip(arrays, jax.tree.leaves(_REQUEST_NDIMS), strict=True))
    batch_shape = np.broadcast_shapes(*(array.shape[: array.ndim - ndim] for array, ndim in pairs))
    arrays = [
        np.broadcast_to(array, batch_shape + array.shape[array.ndim - ndim :])
        for array, ndim in pairs
    ]
    requests = [
        jax.tree.unflatten(structure, [array[place] for array in arrays])
        for place in np.ndindex(batch_shape)
    ]
    return batch_shape, requests


def _decide_one(settings: ControllerSettings, request: Request) -> tuple[np.ndarray, np.ndarray]:
    settings = with_rule_seed(settings, request.rule_seed)
    situation = request.situation
    if request.has_plan:
        return Replanner(situation, settings).decide()
    if situation.step > 0:
        return Replanner(situation, settings).decide(afresh=True)
    opening = _opening_offers(situation, settings)
    return Replanner(situation._replace(offers=opening), settings).decide()


def _opening_offers(situation: Situation, settings: ControllerSettings) -> np.ndarray:
    """The plan from before the first step is the same in every run, so it is searched once."""
    before = situation._replace(
        step=np.array(-1),
        adoption=situation.seeds,
        resistivity=situation.initial_resistivity,
        highest_lead=np.full_like(situation.highest_lead, -FAR),
    )
    key = _digest([*before, repr(settings)])
    with _openings_lock:
        if key not in _openings:
            if len(_openings) >= _MOST_OPENINGS:
                del _openings[next(iter(_openings))]
            _openings[key] = Replanner(before, settings).opening_offers()
        return _openings[key]


def _digest(arrays: Iterable[Any]) -> bytes:
    return hashlib.blake2b(b"|".join(np.asarray(array).tobytes() for array in arrays)).digest()
