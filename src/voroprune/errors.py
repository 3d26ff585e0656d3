"""The error that users can fix."""

from numbers import Integral


class InputError(ValueError):
    """Bad input or options. The message is one line: where, what is wrong, and the cure."""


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
