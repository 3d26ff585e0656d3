"""The methods, by name. Each is imported when it is asked for."""

from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, TypeAlias

from voroprune.errors import InputError

if TYPE_CHECKING:
    from voroprune.methods.base import Method

MethodLike: TypeAlias = str | type["Method"]

DEFAULT = "refit"
METHODS = {
    "refit": "refit.Refit",
    "voronoi": "voronoi.Voronoi",
    "ward": "ward.Ward",
    "voronoi-static": "voronoi.Static",
    "voronoi-corpus": "voronoi.CorpusProbed",
    "voronoi-beam": "baselines.beam.Beam",
    "first-k": "baselines.heuristics.FirstK",
    "random": "baselines.heuristics.Random",
    "idf": "baselines.heuristics.Idf",
    "stopwords": "baselines.heuristics.Stopwords",
    "attention": "baselines.heuristics.Attention",
    "norm": "baselines.heuristics.Norm",
    "lp": "baselines.dominance.Dominance",
}
_GPU_METHODS = {
    "voronoi": "voronoi.GpuVoronoi",
    "ward": "ward.GpuWard",
    "voronoi-static": "voronoi.GpuStatic",
}
MAIN_METHODS = ("refit", "voronoi", "ward")
NORMS = ("unit", "free", "folded")
EFFORTS = ("fast", "normal", "high")


def find_method(method: MethodLike) -> "type[Method]":
    """Return the class that a name, a `module:Class` or a class stands for."""
    from voroprune.methods.base import Method

    if isinstance(method, str) and method in METHODS:
        module, _, attribute = METHODS[method].rpartition(".")
        return getattr(import_module(f"voroprune.methods.{module}"), attribute)
    found: object = method
    if isinstance(method, str) and ":" in method:
        try:
            found = resolve_name(method)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"the method {method!r} cannot be imported ({error})") from None
    if isinstance(found, type) and issubclass(found, Method):
        return found
    raise InputError(
        f"there is no method {method!r}; choose from {', '.join(METHODS)}, or give a subclass of "
        "voroprune.Scorer or voroprune.Method, which the command takes as module:Class"
    )


def name_of(method: MethodLike) -> str:
    """Return what reports and profiles call a method. This imports nothing."""
    if isinstance(method, str):
        return method
    kind = method if isinstance(method, type) else type(method)
    return f"{kind.__module__}:{kind.__qualname__}"


def gpu_method(name: str) -> "type[Method]":
    if name not in _GPU_METHODS:
        raise InputError(
            f"the method {name!r} has no GPU path; use the device 'cpu', or give a method that "
            f"has one ({', '.join(_GPU_METHODS)}) or a profile made with it"
        )
    module, _, attribute = _GPU_METHODS[name].partition(".")
    return getattr(import_module(f"voroprune.methods.gpu.{module}"), attribute)
