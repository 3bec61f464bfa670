"""How innovations spread when some people are believed less than they deserve."""

import lazy_loader

from epijax import _moved  # noqa: F401  (lets the pickles of earlier releases open)

# The public names are listed in __init__.pyi. Each is imported when it is first used, so that a
# program pays for pandas, xarray or pydantic only if it needs them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
