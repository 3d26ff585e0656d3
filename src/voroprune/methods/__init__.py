"""The methods, by name. Each is imported when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING

from voroprune.errors import InputError
from voroprune.kernels.gpu import is_gpu

if TYPE_CHECKING:
    from voroprune.methods.base import Method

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


def method_named(name: str, device: str = "cpu") -> "type[Method]":
    if name not in METHODS:
        raise InputError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")
    if is_gpu(device):
        return gpu_method(name)
    module, _, attribute = METHODS[name].rpartition(".")
    return getattr(import_module(f"voroprune.methods.{module}"), attribute)


def gpu_method(name: str) -> "type[Method]":
    if name not in _GPU_METHODS:
        raise InputError(
            f"the method {name!r} has no GPU path; use the device 'cpu', or give a method that "
            f"has one ({', '.join(_GPU_METHODS)}) or a profile made with it"
        )
    module, _, attribute = _GPU_METHODS[name].partition(".")
    return getattr(import_module(f"voroprune.methods.gpu.{module}"), attribute)
