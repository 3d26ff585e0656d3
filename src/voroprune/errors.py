"""The error that users can fix."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

_QUERY_WORDS = {"document": "query", "documents": "queries"}


class InputError(ValueError):
    """Bad input or options. The message is one line: where, what is wrong, and the cure."""


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Put any InputError of the block down to `place`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def speaking_of_queries(place: str) -> Iterator[None]:
    """For a reader, whose errors speak of documents. Paths and quoted ids stay as they are."""
    words = rf"{re.escape(place)}\S*|\B'[^']*'|(?<![/.\w])documents?(?![/.\w])"
    try:
        yield
    except InputError as error:
        message = re.sub(words, lambda word: _QUERY_WORDS.get(word[0], word[0]), str(error))
        raise InputError(message) from None


@contextmanager
def needing(purpose: str, *requirements: str) -> Iterator[None]:
    """For a block that imports optional packages. No extra is named: we may not be on PyPI."""
    try:
        yield
    except ImportError as error:
        quoted = " ".join(f"'{requirement}'" for requirement in requirements)
        raise InputError(
            f"{purpose} needs an optional package ({error}); run: pip install {quoted}"
        ) from None


def one_line(error: BaseException) -> str:
    """Another library's message, to quote in one of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def require_whole(name: str, value: object, least: int, most: int | None = None) -> None:
    """Refuse an option that is not a whole number in its range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or int(value) < least
        or (most is not None and int(value) > most)
    ):
        allowed = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {allowed}, not {value!r}")
