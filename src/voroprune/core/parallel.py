"""Worker threads, each with a single-threaded BLAS."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import numpy  # noqa: F401 (Its BLAS must be loaded before the controller looks for it.)
from threadpoolctl import ThreadpoolController

from voroprune.errors import require_whole

Item = TypeVar("Item")
Result = TypeVar("Result")


class _SerialBlas:
    """Limit BLAS to one thread. The limit is process-wide, so the last user to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limits = ExitStack()
        self._blas = ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits.enter_context(self._blas.limit(limits=1))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.close()


_serial_blas = _SerialBlas()


class Workers:
    """Threads that map a function over a stream, in order, reading only a little ahead."""

    def __init__(self, executor: ThreadPoolExecutor, threads: int) -> None:
        self._executor = executor
        self.threads = threads

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._executor.submit(function, item))
            if len(pending) > 2 * self.threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


@contextmanager
def start_workers(threads: int | None = None) -> Iterator[Workers]:
    """Start `threads` workers, by default one for each core that this process may use."""
    if threads is None:
        affinity = getattr(os, "sched_getaffinity", None)
        threads = len(affinity(0)) if affinity else os.cpu_count() or 1
    require_whole("threads", threads, 1)
    executor = ThreadPoolExecutor(threads)
    with _serial_blas:
        try:
            yield Workers(executor, threads)
        finally:
            executor.shutdown(cancel_futures=True)
