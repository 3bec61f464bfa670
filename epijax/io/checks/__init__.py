"""The checks of a network that has been read, whichever way that was.

Each raises a `Question` until the study file answers it. An answer names the very ids, columns or
values that it is about, so it never switches off another check.
"""
