"""One module for each kind of node. Importing this package imports them all, which registers their `Kind` classes."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
