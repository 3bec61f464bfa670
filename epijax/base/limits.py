"""The largest input that epijax takes. Past these, a mistake is likelier than a study."""

from dataclasses import dataclass

from epijax.errors import InputError


@dataclass(frozen=True)
class Limit:
    """The most of something, and what to do about more."""

    most: int
    unit: str
    remedy: str

    def check(self, count: float, subject: object) -> None:
        """Refuse a count past the limit. Call it before making anything of that size."""
        if count > self.most:
            raise InputError(
                f"{subject} is past the limit of {self.most:,} {self.unit}. {self.remedy}"
            )


FILE_BYTES = Limit(
    250_000_000, "bytes, unpacked", "Keep only the columns in use, or pass arrays in Python."
)
STUDY_BYTES = Limit(
    5_000_000, "bytes for a study file", "Move long lists of ids into a 0/1 column."
)
CELLS = Limit(
    50_000_000,
    "cells",
    "Keep only the rows and columns in use, and save a matrix as a list of ties.",
)
PEOPLE = Limit(5_000_000, "people", "Check the ids, or study a part of the network.")
PEOPLE_IN_ARRAYS = Limit(20_000_000, "people", "Study a part of the network.")
TIES = Limit(100_000_000, "ties", "Study a part of the network.")
GROUPS = Limit(1_000, "groups", "Merge some, or study a few at a time.")
RELATIONS = Limit(1_000, "relations", "Check that the column holds kinds of tie, or merge some.")
STEPS = Limit(10_000, "steps", "Give fewer.")
EFFORT = Limit(10_000, "times the default", "Give less.")
NODES = Limit(2_000_000_000, "people times steps", "Give fewer steps, or use a smooth rule.")
PLANNED = Limit(
    100_000_000, "people times steps for a plan", "Give fewer steps, or plan for a part."
)
REPLANNED = Limit(
    20_000_000, "people times steps under MPC", "Give fewer steps, or make one plan with plan."
)
DRAWN = Limit(10**12, "people times runs", "Give fewer runs: so many people vary little.")
COMPARED_RUNS = Limit(1_000_000, "runs for a comparison", "Give fewer: each may need a search.")
DESCRIBED = Limit(200_000_000, "people times steps", "Count time in longer steps.")
# By the name of the argument, wherever it occurs.
COUNTS = {
    **dict.fromkeys(["nodes", "hidden", "prototypes"], 10_000),
    **dict.fromkeys(["starts", "--draws", "placebos", "trials"], 100_000),
    **dict.fromkeys(["shuffles", "permutations", "bootstrap", "resamples"], 10_000_000),
    **dict.fromkeys(["policy.horizon", "iterations", "resolution"], 10_000_000),
    **dict.fromkeys(["runs", "samples"], 2**26),
}
