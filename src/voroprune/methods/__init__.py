"""The methods, by name. Each is imported when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING

from voroprune.errors import InputError

if TYPE_CHECKING:
    from voroprune.methods.base import Method

DEFAULT = "refit"
METHODS = {"refit": "refit.Refit", "voronoi": "voronoi.Voronoi", "ward": "ward.Ward"}
NORMS = ("unit", "free", "folded")
EFFORTS = ("fast", "normal", "high")


def method_named(name: str) -> "type[Method]":
    if name not in METHODS:
        raise InputError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")
    module, _, attribute = METHODS[name].partition(".")
    return getattr(import_module(f"voroprune.methods.{module}"), attribute)
