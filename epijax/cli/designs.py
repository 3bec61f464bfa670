"""The flags of `epijax sweep` that say which scenarios to run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from epijax.errors import InputError, suggest
from epijax.studies.sweeps.designs import METHODS, MOST_VALUES, Paired

DESIGNS = ("grid", "paired", *METHODS)


def parse_design(texts: Sequence[str], design: str, samples: int | None, random_seed: int) -> Any:
    """The `grid` argument of `sweep`, from each --vary."""
    if design not in DESIGNS:
        raise InputError(f"There is no design {design!r}. {suggest(design, DESIGNS)}")
    is_sampled = design in METHODS
    if is_sampled != (samples is not None):
        raise InputError(
            f"--samples goes with --design {' or '.join(METHODS)}. Give both, or neither."
        )
    rows: dict[str, Any] = {}
    for text in texts:
        path, _, values = text.rpartition("=")
        if not path or path in rows:
            raise InputError(f"--vary {text} needs a path of its own, as in bias.factor=0.2:1:9.")
        rows[path] = parse_span(f"--vary {path}", values) if is_sampled else _row(path, values)
    if samples is not None:
        return Paired.sample(rows, samples, method=design, random_seed=random_seed)
    return Paired(rows) if design == "paired" else rows


def parse_span(flag: str, text: str) -> tuple[float, float]:
    """LOW:HIGH."""
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        raise InputError(
            f"{flag} has {text!r}, which is not LOW:HIGH. Write it as 0.2:1."
        ) from None
    return low, high


def _row(path: str, text: str) -> np.ndarray:
    try:
        if ":" not in text:
            return np.array([float(number) for number in text.split(",")])
        low, high, count = text.split(":")
        if int(count) > MOST_VALUES:
            raise ValueError
        # Rounded, so that 0.3 can be selected as 0.3.
        return np.linspace(float(low), float(high), int(count)).round(12)
    except ValueError:
        raise InputError(
            f"--vary {path} has {text!r}. Give numbers, as in 0.2,0.5,1, or LOW:HIGH:COUNT "
            f"with a count of at most {MOST_VALUES:,}."
        ) from None
