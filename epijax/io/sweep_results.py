"""The summary of `epijax sweep`."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from epijax.io.store import FORMAT_VERSION, Store


def summarise(store: Store, found: xr.Dataset | None) -> dict[str, Any]:
    """How far the store is, and once it is whole, the range of each variable's finite values."""
    rows = {}
    for name, variable in () if found is None else found.items():
        values = variable.to_numpy().ravel()
        finite = values[np.isfinite(values)]
        figures = (
            (finite.min(), finite.mean(dtype=float), finite.max()) if finite.size else [np.nan] * 3
        )
        rows[name] = *map(float, figures), values.size - finite.size
    columns = ["least", "mean", "most", "not_finite"]
    return {
        "format_version": FORMAT_VERSION,
        "scenarios": sum(part.size for part in store.parts),
        "parts": len(store.parts),
        "missing_parts": [store.number(part) for part in store.missing()],
        "variables": pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis(
            "name"
        ),
    }
