"""Progress bars, which are drawn only for work inside a `shown` block."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

Batch = TypeVar("Batch")

_display: "ContextVar[Progress | None]" = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Draw progress bars for the enclosed work on stderr."""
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


def counted(
    batches: Iterable[Batch],
    description: str,
    total: int | None = None,
    size: Callable[[Any], int] = len,
) -> Iterator[Batch]:
    """Pass batches through, and advance a bar by the size of each."""
    display = _display.get()
    if display is None:
        yield from batches
        return
    task = display.add_task(description, total=total)
    for batch in batches:
        yield batch
        display.advance(task, size(batch))
    display.refresh()
    display.remove_task(task)
