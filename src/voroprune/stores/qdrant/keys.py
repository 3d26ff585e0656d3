"""Which API key a server may see."""

import os
import re
from urllib.parse import urlsplit

from voroprune.errors import InputError

ONE_KEY, NAMED_KEYS = "QDRANT_API_KEY", "QDRANT_API_KEYS"

_PORTS = {"http": 6333, "https": 443}
_owners: dict[str, str] = {}


def origin_of(url: str) -> str | None:
    """SCHEME://HOST:PORT, if that can be told."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        return None
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}" if host else None


def key_for(origin: str) -> str | None:
    """The key that names this server, or else the one key, unless another server has taken it."""
    for entry in os.environ.get(NAMED_KEYS, "").split():
        place, _, key = entry.partition("=")
        if not key or not origin_of(place):
            raise InputError(
                f"{NAMED_KEYS}: an entry is malformed; give 'https://HOST:PORT=KEY', with spaces "
                "between entries"
            )
        if origin_of(place) == origin:
            return _checked(key, NAMED_KEYS)
    key = os.environ.get(ONE_KEY, "").strip()
    return _checked(key, ONE_KEY) if key and _owners.get(key, origin) == origin else None


def accepted(key: str, origin: str) -> None:
    """A server took this key, so no other gets it unless it is named for that one too."""
    _owners.setdefault(key, origin)


def how_to_give(origin: str) -> str:
    named = f"add '{origin}=KEY' to {NAMED_KEYS}"
    owner = _owners.get(os.environ.get(ONE_KEY, "").strip(), origin)
    return f"set {ONE_KEY}, or {named}" if owner == origin else f"{ONE_KEY} is {owner}'s: {named}"


def _checked(key: str, variable: str) -> str:
    """The HTTP library would quote a key that it cannot send."""
    if not re.fullmatch(r"[ -~]+", key):
        raise InputError(f"{variable}: a key has characters that HTTP cannot carry; copy it again")
    return key
