"""What the commands do. Imports wait until they are needed, so that the help comes quickly."""

from collections.abc import Callable
from typing import Any, TypeAlias

import voroprune
from voroprune.core.display import printable

Output: TypeAlias = tuple[dict[str, Any], str]
"""A result as JSON data and as text."""


def run(command: str, arguments: list[str], options: dict[str, Any], form: str = "text") -> str:
    """Call the library's function of the command's name, or its stand-in from this file."""
    result = (_ACTIONS.get(command) or getattr(voroprune, command))(*arguments, **options)
    if command != "shrink" or options.get("dry_run"):
        return _formatted(result, form)
    try:
        return _formatted(result.report, form)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("the report was interrupted, but the target is complete") from None


def _formatted(result: Any, form: str) -> str:
    """A result is one of the library's, or an `Output`."""
    import json

    is_pair = type(result) is tuple
    if form == "json":
        return json.dumps(result[0] if is_pair else result.to_dict(), indent=2)
    if form == "csv":
        return result.to_csv().removesuffix("\n")
    return result[1] if is_pair else str(result)


def _demo(**options: Any) -> Output:
    from voroprune.demo import run_demo

    return run_demo(**options)


def _rank(source: str, target: str, overwrite: bool = False, **options: Any) -> Output:
    from voroprune.io.atomic import check_target
    from voroprune.stores.address import local_path

    check_target(target, overwrite, [local_path(source), options.get("probes")])
    voroprune.rank(source, **options).save(target, overwrite=overwrite)
    return _info(target)


def _convert(source: str, target: str, **options: Any) -> Output:
    from voroprune.documents import files

    written = files.convert(source, target, **options)
    if written.path is None:  # Reading it back from a server would take as long again.
        return {"target": written.name}, "\n".join([f"Wrote {written.name}.", *written.remarks])
    return _summary(written.opened())


def _encode(texts: str, target: str, **options: Any) -> Output:
    voroprune.encode(texts, target, **options)
    return _info(target)


def _info(source: str) -> Output:
    from voroprune.stores import open_store

    return _summary(open_store(source))


def _summary(store: Any) -> Output:
    from voroprune.studies.summary import summarise

    facts = summarise(store)
    lines = [
        f"{name.replace('_', ' ').capitalize():<20}{printable(_shown(name, value))}"
        for name, value in facts.items()
        if value is not None and value != []
    ]
    return facts, "\n".join(lines)


def _shown(name: str, value: Any) -> str:
    from voroprune.core.sizes import readable_size

    if name.endswith("_bytes"):
        return readable_size(value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value)
    return format(value, {int: ",", float: ",.4g"}.get(type(value), ""))


_ACTIONS: dict[str, Callable[..., Any]] = {
    "demo": _demo,
    "rank": _rank,
    "convert": _convert,
    "encode": _encode,
    "info": _info,
}
