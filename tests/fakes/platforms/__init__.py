"""The far side of each chat platform. Every module here that has `VARIANTS` joins the contract suite; see `base`."""

import importlib
import pkgutil


def variants():
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [variant for module in modules for variant in getattr(module, "VARIANTS", ())]
