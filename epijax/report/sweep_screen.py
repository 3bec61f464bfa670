"""What `epijax sweep` prints."""

from typing import Any

from epijax.errors import listing
from epijax.report.sections import Section


def sweep_sections(summary: dict[str, Any]) -> list[Section]:
    """The range of each variable, or else the parts that are still missing."""
    heading = f"{summary['scenarios']:,} scenarios in {summary['parts']:,} part(s)"
    missing = summary["missing_parts"]
    note = f"Still missing: {listing(missing)}. The last shard to finish joins the parts."
    return [(heading, summary["variables"].reset_index(), [note] if missing else [])]
