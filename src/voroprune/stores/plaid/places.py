"""The paths in a ColBERT index's config, which must lead to the target and never to its source.

RAGatouille does not go by the folder that it is given. It searches `index_name` beside that folder,
and it deletes from and rebuilds `{root}/{experiment}/indexes/{index_name}`.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

_RESOURCES = ("checkpoint", "model_name", "collection", "queries", "triples")


def is_pinned(source: Path, target: Path) -> bool:
    """Whether `index_name` must be the target's whole path, which overrides all that precedes it.

    A bare name reaches only a folder in `indexes`. The source's own name would reach the source,
    were the target ever moved next to it.
    """
    names = {source.name.casefold(), source.resolve().name.casefold()}
    return _plain(target).parent.name != "indexes" or target.name.casefold() in names


def places(config: dict[str, Any], source: Path, target: Path) -> dict[str, str]:
    """The entries of the source's config that differ in the target's."""
    home = _plain(target)
    found: dict[str, object] = {"index_name": home.name}
    old = Path(str(config.get("root")), str(config.get("experiment")), "indexes")
    if is_pinned(source, target):
        found = {"index_name": home, "root": home}
    elif old.is_absolute() or target.parent.parts[-len(old.parts) :] != old.parts:
        # A relative root that suits the target stays, so that the project around it can move.
        found |= {"root": home.parent.parent.parent, "experiment": home.parent.parent.name}
    given = {"index_root": home.parent, "index_path": home}
    found |= {key: place for key, place in given.items() if config.get(key)}
    for key in filter(config.get, _RESOURCES):
        # Most are no path inside the source: a model's name, a list, or nothing.
        with suppress(OSError, RuntimeError, TypeError, ValueError):
            real = Path(config[key]).resolve(strict=True)
            found[key] = home / real.relative_to(source.resolve())
    return {key: str(place) for key, place in found.items()}


def _plain(path: Path) -> Path:
    return path.parent.resolve() / path.name
