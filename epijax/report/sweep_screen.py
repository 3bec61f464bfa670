"""What `epijax sweep` prints."""

import math
from typing import Any

import xarray as xr

from epijax.errors import listing
from epijax.report.sections import Section
from epijax.studies.sweeps.points import REPLICATE

_MOST_ROWS = 24


def sweep_sections(summary: dict[str, Any], found: xr.Dataset | None) -> list[Section]:
    """The range of each variable and a small sweep in full, or else the parts still missing."""
    heading = f"{summary['scenarios']:,} scenarios in {summary['parts']:,} part(s)"
    missing = summary["missing_parts"]
    note = f"Still missing: {listing(missing)}. The last shard to finish joins the parts."
    sections: list[Section] = [
        (heading, summary["variables"].reset_index(), [note] * bool(missing))
    ]
    if found is not None:
        has_replicates = REPLICATE in found.dims
        points = found.mean(REPLICATE, skipna=False) if has_replicates else found
        if 1 < math.prod(points.sizes.values()) <= _MOST_ROWS:
            heading = "Means over the replicates" if has_replicates else "Each scenario"
            sections.append((heading, points.to_dataframe().reset_index(), []))
    return sections
