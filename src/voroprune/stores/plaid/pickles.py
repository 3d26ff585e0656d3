"""Reads pickled data without importing or calling anything that the file names."""

import io
import pickle
import pickletools
from collections.abc import Callable, Mapping
from typing import Any

from voroprune.errors import InputError

StandIns = Mapping[tuple[str, str], object]
"""Stand-ins give a harmless object for each (module, name) that a pickle may ask for."""


def plain_loads(
    data: bytes, stand_ins: StandIns, persistent: Callable[[Any], object] | None = None
) -> Any:
    """Unpickle data that names nothing but the stand-ins. Any damage raises ValueError."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> object:
            if (module, name) not in stand_ins:
                raise InputError(
                    f"it is a pickle that would run {module}.{name}, which no index needs; "
                    "build the index again"
                )
            return stand_ins[module, name]

        def persistent_load(self, key: Any) -> object:
            if persistent is None:
                raise ValueError("it refers to outside data")
            return persistent(key)

    try:
        # The unpickler allocates whatever a length or a memo's index asks for.
        for code, argument, _ in pickletools.genops(data):
            if code.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(data):
                raise ValueError("a size is beyond its end")
        return Unpickler(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, TypeError, AttributeError, LookupError) as error:
        raise ValueError(str(error)) from None
