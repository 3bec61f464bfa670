"""Search on an incremental copy of the exact model. It imports Numba, which is slow."""
