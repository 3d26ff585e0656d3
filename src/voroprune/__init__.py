"""Shrink late-interaction indexes without re-encoding or training."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voroprune.core.collection import Collection
    from voroprune.documents.files import read, write
    from voroprune.encoding.encoder import encode
    from voroprune.errors import InputError
    from voroprune.evaluation import evaluate, maxsim
    from voroprune.page import report
    from voroprune.pipeline import Profile, Ranking, rank, shrink
    from voroprune.studies.curves import curve
    from voroprune.studies.explanation import explain
    from voroprune.studies.survival import analyse

__all__ = [
    "Collection",
    "InputError",
    "Profile",
    "Ranking",
    "analyse",
    "curve",
    "encode",
    "evaluate",
    "explain",
    "maxsim",
    "rank",
    "read",
    "report",
    "shrink",
    "write",
]

# Imported on first use, so that `voroprune --help` does not wait for NumPy and Numba.
_HOMES = {
    "Collection": "core.collection",
    "InputError": "errors",
    "Profile": "pipeline",
    "Ranking": "pipeline",
    "analyse": "studies.survival",
    "curve": "studies.curves",
    "encode": "encoding.encoder",
    "evaluate": "evaluation",
    "explain": "studies.explanation",
    "report": "page",
    "maxsim": "evaluation",
    "rank": "pipeline",
    "read": "documents.files",
    "shrink": "pipeline",
    "write": "documents.files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'voroprune' has no attribute {name!r}")
    return getattr(import_module(f"voroprune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
