"""The methods, by name. Each is imported when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING

from voroprune.errors import InputError
from voroprune.gpu import gpu_method, is_gpu

if TYPE_CHECKING:
    from voroprune.methods.base import Method

DEFAULT = "refit"
METHODS = {
    "refit": "refit.Refit",
    "voronoi": "voronoi.Voronoi",
    "ward": "ward.Ward",
    "voronoi-static": "voronoi.Static",
    "voronoi-corpus": "voronoi.CorpusProbed",
    "voronoi-beam": "beam.Beam",
    "first-k": "heuristics.FirstK",
    "random": "heuristics.Random",
    "idf": "heuristics.Idf",
    "stopwords": "heuristics.Stopwords",
    "attention": "heuristics.Attention",
    "norm": "heuristics.Norm",
    "lp": "dominance.Dominance",
}
MAIN_METHODS = ("refit", "voronoi", "ward")
NORMS = ("unit", "free", "folded")
EFFORTS = ("fast", "normal", "high")


def method_named(name: str, device: str = "cpu") -> "type[Method]":
    if name not in METHODS:
        raise InputError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")
    if is_gpu(device):
        return gpu_method(name)
    module, _, attribute = METHODS[name].partition(".")
    return getattr(import_module(f"voroprune.methods.{module}"), attribute)
