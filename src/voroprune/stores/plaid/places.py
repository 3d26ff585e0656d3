"""The paths in a ColBERT index's config, which must lead to the target and never to its source.

RAGatouille does not go by the folder that it is given. It searches `index_name` beside that folder,
and it deletes from and rebuilds `{root}/{experiment}/indexes/{index_name}`.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

_RESOURCES = ("checkpoint", "model_name", "collection", "queries", "triples")


def is_pinned(source: Path, target: Path) -> bool:
    """Return whether `index_name` must be the target's whole path, which overrides `root`.

    A bare name reaches only a folder in `indexes`. The source's own name would reach the source, if
    the target were ever moved next to it.
    """
    names = {source.name.casefold(), source.resolve().name.casefold()}
    return _resolve_parent(target).parent.name != "indexes" or target.name.casefold() in names


def places(config: dict[str, Any], source: Path, target: Path) -> dict[str, str]:
    """Return the entries of the source's config that must change in the target's."""
    home = _resolve_parent(target)
    changes: dict[str, object] = {"index_name": home.name}
    old = Path(str(config.get("root")), str(config.get("experiment")), "indexes")
    if is_pinned(source, target):
        changes = {"index_name": home, "root": home}
    elif old.is_absolute() or target.parent.parts[-len(old.parts) :] != old.parts:
        # A relative root that suits the target stays, so that the project around it can move.
        changes |= {"root": home.parent.parent.parent, "experiment": home.parent.parent.name}
    given = {"index_root": home.parent, "index_path": home}
    changes |= {key: place for key, place in given.items() if config.get(key)}
    for key in filter(config.get, _RESOURCES):
        # Most values are not paths inside the source, but a model's name or a list.
        with suppress(OSError, RuntimeError, TypeError, ValueError):
            real = Path(config[key]).resolve(strict=True)
            changes[key] = home / real.relative_to(source.resolve())
    return {key: str(place) for key, place in changes.items()}


def _resolve_parent(path: Path) -> Path:
    return path.parent.resolve() / path.name
