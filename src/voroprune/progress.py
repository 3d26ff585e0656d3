"""Progress bars. The library reports stages; they are drawn only inside `shown`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_display: "ContextVar[Progress | None]" = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Draw the stages of the enclosed work on stderr."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


def stage(description: str, total: int | None = None) -> Callable[[int], None]:
    """Start a bar, and return the function that advances it."""
    display = _display.get()
    if display is None:
        return lambda done: None
    task = display.add_task(description, total=total)
    return lambda done: display.advance(task, done)
