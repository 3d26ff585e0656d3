"""The GPU path. Only this file may be imported without torch and Triton."""

from importlib import import_module
from typing import TYPE_CHECKING

from voroprune.errors import InputError, needing

if TYPE_CHECKING:
    from voroprune.methods.base import Method

DEVICES = ("cpu", "cuda")
_METHODS = {
    "voronoi": "voronoi.GpuVoronoi",
    "ward": "ward.GpuWard",
    "voronoi-static": "voronoi.GpuStatic",
}


def is_gpu(device: str) -> bool:
    """Whether this names the GPU. It must then be there, and usable."""
    if device not in DEVICES:
        raise InputError(
            f"there is no device {device!r}; choose from {', '.join(DEVICES)} "
            "(CUDA_VISIBLE_DEVICES picks the card)"
        )
    if device == "cuda":
        with needing("the device 'cuda'", "torch>=2.13", "triton>=3.7"):
            from voroprune.gpu.device import default_device
        default_device()
    return device == "cuda"


def gpu_method(name: str) -> "type[Method]":
    if name not in _METHODS:
        raise InputError(
            f"the method {name!r} has no GPU path; use the device 'cpu', or give a method that "
            f"has one ({', '.join(_METHODS)}) or a profile made with it"
        )
    module, _, attribute = _METHODS[name].partition(".")
    return getattr(import_module(f"voroprune.gpu.{module}"), attribute)
