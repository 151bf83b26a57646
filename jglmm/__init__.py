"""Mixed-model selection and estimation with nonignorable missing responses, in JAX.

Names load on first use, so that importing the package costs nothing and changes no JAX setting.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_MODULES = ("el", "families", "inference", "missing", "mixed", "penalties", "studies")
_NAMES = {
    "select": "tables.fitting",
    "fit": "tables.fitting",
    "Nonignorable": "tables.nonignorable",
    "Model": "tables.model",
    "load": "tables.storage",
    "example": "examples",
    "estimate": "tables.estimate",
    "InputError": "tables.errors",
    "FitError": "tables.errors",
    "JglmmError": "tables.errors",
    "JglmmWarning": "tables.errors",
    "Status": "numerics.status",
}
__all__ = [*_MODULES, *_NAMES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"jglmm.{name}")
    if name not in _NAMES:
        raise AttributeError(f"module 'jglmm' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"jglmm.{_NAMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
