"""Decides which API key a server may see."""

import os
import re
from urllib.parse import urlsplit

from voroprune.errors import InputError

ONE_KEY, NAMED_KEYS = "QDRANT_API_KEY", "QDRANT_API_KEYS"

_PORTS = {"http": 6333, "https": 443}
_owners: dict[str, str] = {}


def origin_of(url: str) -> str | None:
    """Return a URL's SCHEME://HOST:PORT, or None if it is malformed."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _PORTS[parts.scheme]
    except (ValueError, KeyError):
        return None
    return f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}" if host else None


def key_for(origin: str) -> str | None:
    """Return the key named for this server, or else the general one unless another took it."""
    for entry in os.environ.get(NAMED_KEYS, "").split():
        place, _, key = entry.partition("=")
        if not key or not origin_of(place):
            raise InputError(
                f"{NAMED_KEYS}: an entry is malformed; give 'https://HOST:PORT=KEY', with spaces "
                "between entries"
            )
        if origin_of(place) == origin:
            return _check_key(key, NAMED_KEYS)
    key = os.environ.get(ONE_KEY, "").strip()
    return _check_key(key, ONE_KEY) if key and _owners.get(key, origin) == origin else None


def accepted(key: str, origin: str) -> None:
    """Note that a server took this key, so that another gets it only if it is named for it."""
    _owners.setdefault(key, origin)


def how_to_give(origin: str) -> str:
    named = f"add '{origin}=KEY' to {NAMED_KEYS}"
    owner = _owners.get(os.environ.get(ONE_KEY, "").strip(), origin)
    return f"set {ONE_KEY}, or {named}" if owner == origin else f"{ONE_KEY} is {owner}'s: {named}"


def _check_key(key: str, variable: str) -> str:
    """Refuse a key that HTTP cannot carry, since the HTTP library's error would quote it."""
    if not re.fullmatch(r"[ -~]+", key):
        raise InputError(f"{variable}: a key has characters that HTTP cannot carry; copy it again")
    return key
