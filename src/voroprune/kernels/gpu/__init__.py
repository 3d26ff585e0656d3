"""The kernels for a GPU. Only this file may be imported without torch and Triton."""

from voroprune.errors import InputError, needing

DEVICES = ("cpu", "cuda")


def is_gpu(device: str) -> bool:
    """Return whether `device` names the GPU, and refuse it if that GPU cannot be used."""
    if device not in DEVICES:
        raise InputError(
            f"there is no device {device!r}; choose from {', '.join(DEVICES)} "
            "(CUDA_VISIBLE_DEVICES picks the card)"
        )
    if device == "cuda":
        with needing("the device 'cuda'", "torch>=2.13", "triton>=3.7"):
            from voroprune.kernels.gpu.device import default_device
        default_device()
    return device == "cuda"
