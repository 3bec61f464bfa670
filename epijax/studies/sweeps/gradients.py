"""The shapes and dimensions of a sweep's derivatives."""

from epijax.base.checks import DOMAINS
from epijax.model.parameters import RELATION_WEIGHTS, ParameterPath, read
from epijax.model.scenario import PER_TIE
from epijax.model.setup import Setup


def own_dimensions(path: ParameterPath, count: int) -> list[str]:
    """Names for the axes of a parameter that is itself an array."""
    if count and path.field in PER_TIE:
        return ["tie"]
    if count and path.is_by_name:
        return ["relation" if path.field == RELATION_WEIGHTS else "group"]
    if count and path.is_own and path.field not in DOMAINS:
        return [f"{path}_{axis}" for axis in range(count)]
    return ["step", "person"][2 - count :]


def own_shape(
    setup: Setup, path: ParameterPath, varied: dict[ParameterPath, tuple[int, ...]]
) -> tuple[int, ...]:
    """The shape of one scenario's derivative, given that of each value that varies."""
    return varied[path] if path in varied else read(setup, path).shape
