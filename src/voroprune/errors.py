"""The error that users can fix, and helpers that raise or reword it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral

_QUERY_WORDS = {"document": "query", "documents": "queries"}


class InputError(ValueError):
    """An input or an option cannot be used, for a reason that the user can fix.

    The message is one line that says where the fault is, what is wrong and how to cure it.

    >>> import voroprune
    >>> from voroprune.demo import load_sample
    >>> docs, queries, _ = load_sample()
    >>> try:
    ...     voroprune.maxsim(queries, docs, threads=0)
    ... except voroprune.InputError as error:
    ...     print(error)
    threads must be a whole number of at least 1, not 0
    """


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Prefix `place` to the message of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def speaking_of_queries(place: str) -> Iterator[None]:
    """Make the block's InputErrors say "query" for "document", except in paths and quoted ids."""
    words = rf"{re.escape(place)}\S*|\B'[^']*'|(?<![/.\w])documents?(?![/.\w])"
    try:
        yield
    except InputError as error:
        message = re.sub(words, lambda word: _QUERY_WORDS.get(word[0], word[0]), str(error))
        raise InputError(message) from None


@contextmanager
def needing(purpose: str, *requirements: str) -> Iterator[None]:
    """Turn an ImportError in the block into an InputError that says what to install.

    It names the packages and not an extra, since voroprune may not have come from PyPI.
    """
    try:
        yield
    except ImportError as error:
        quoted = " ".join(f"'{requirement}'" for requirement in requirements)
        raise InputError(
            f"{purpose} needs an optional package ({error}); run: pip install {quoted}"
        ) from None


def one_line(error: BaseException) -> str:
    """Return another library's error message as one short line, to quote in one of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def without_cure(error: BaseException) -> str:
    """Return one of our messages up to its last semicolon, for a caller that has another cure."""
    return str(error).rpartition(";")[0] or str(error)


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
