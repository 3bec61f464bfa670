"""Two fairness audits, which work on any table of people."""

from epijax.audits.effort_aware.audit import effort
from epijax.audits.representational.fit import disparities

__all__ = ["disparities", "effort"]
