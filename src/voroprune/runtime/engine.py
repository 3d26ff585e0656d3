"""Runs steps: on this machine's threads or on Ray, with checkpoints where a job is long."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from xxhash import xxh3_64_hexdigest

from voroprune.core import progress
from voroprune.core.collection import Source
from voroprune.core.parallel import Workers, start_workers
from voroprune.core.sizes import readable_size, total_bytes
from voroprune.errors import InputError
from voroprune.io.atomic import beside, claimed, clear, nearest_folder
from voroprune.io.paths import PathLike, as_path, files_below
from voroprune.io.spill import spilled, sweep
from voroprune.runtime.checkpoints import Checkpoints
from voroprune.runtime.cluster import Cluster, ray_cluster
from voroprune.runtime.steps import Step
from voroprune.stores.base import Store, Target

ENGINES = ("local", "ray")
STAGES = {
    "survey": "Checking",
    "rank": "Ranking",
    "floors": "Capping",
    "trial": "Trying",
    "reduce": "Shrinking",
}
"""The steps by name, each with what its progress bar says."""


class Engine:
    """Runs the steps of one job.

    :param home: the folder for checkpoints, which a cluster must be able to reach.
    """

    def __init__(
        self, workers: Workers, home: Path | None = None, cluster: Cluster | None = None
    ) -> None:
        self.workers, self.home, self.cluster = workers, home, cluster
        self.resumed = 0

    def results(self, step: Step) -> Iterator[Any]:
        """Yield the result of each shard, in order."""
        description = STAGES[step.name]
        total = None if step.shards is None else sum(map(len, step.shards))
        if self.home is None or step.key is None:
            results = step.results(range(step.shard_count), self.workers)
            yield from progress.counted(results, description, total, _document_count)
            return
        saved = Checkpoints(self.home, step)
        saved.start()
        missing = saved.missing()
        self.resumed += step.shard_count - len(missing)
        if self.cluster and missing:
            done = self.cluster(partial(_save_shard, step, saved), missing)
            for _ in progress.counted(done, f"{description} shards", len(missing), lambda _: 1):
                pass
            missing = []
        yield from progress.counted(
            self._saving(step, saved, missing), description, total, _document_count
        )

    def array(self, name: str, size: int, dtype: DTypeLike) -> np.ndarray:
        """Allocate an array that every worker can read."""
        return spilled((size,), dtype, self.home / f"{name}.bin" if self.home else None)

    def require_space(self, target: Target | None, plan_bytes: int, output_bytes: int) -> None:
        """Refuse a run that would fill a disk. Checkpoints and target each hold the output."""
        needs: dict[int, tuple[Path, int]] = {}

        def add(folder: Path, size: int) -> None:
            first, total = needs.get(device := folder.stat().st_dev, (folder, 0))
            needs[device] = first, total + size

        if self.home:
            held = total_bytes(files_below(self.home))
            add(self.home, max(0, 2 * plan_bytes + output_bytes - held))
        if target and target.path:
            add(nearest_folder(target.path), output_bytes * target.copies)
        for folder, size in needs.values():
            if size > (free := shutil.disk_usage(folder).free):
                raise OSError(
                    errno.ENOSPC,
                    f"{folder}: the run needs about {readable_size(size)} there, and "
                    f"{readable_size(free)} is free; make room, or choose another disk",
                )

    def _saving(self, step: Step, saved: Checkpoints, missing: list[int]) -> Iterator[Any]:
        fresh, is_missing = step.results(missing, self.workers), set(missing).__contains__
        for shard in range(step.shard_count):
            if is_missing(shard):
                saved.save(shard, result := next(fresh))
                yield result
            else:
                yield saved.load(shard)


@contextmanager
def started(
    source: Source,
    target: Target | None = None,
    threads: int | None = None,
    engine: str = "local",
    address: str | None = None,
    work_dir: PathLike | None = None,
    device: str = "cpu",
) -> Iterator[Engine]:
    """Start an engine for one job. Its checkpoints are kept only if the job fails."""
    if engine not in ENGINES:
        raise InputError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")
    if engine == "local" and address is not None:
        raise InputError("address names a Ray cluster; pass --engine ray, or drop it")
    is_store = isinstance(source, Store)
    if engine == "ray" and not (isinstance(source, Store) and source.is_shareable and target):
        raise InputError("the engine 'ray' needs a Parquet or PLAID source, and a target")
    if work_dir is not None and not (is_store and target):
        raise InputError("work_dir applies to a run from a path to a target; drop it")
    sweep()
    with ExitStack() as stack:
        workers, home, cluster = stack.enter_context(start_workers(threads)), None, None
        if target and isinstance(source, Store) and (engine == "ray" or len(source.shards()) > 1):
            home = stack.enter_context(_checkpoint_folder(target, work_dir))
        if engine == "ray":
            cluster = stack.enter_context(ray_cluster(address, workers.threads, device == "cuda"))
        yield Engine(workers, home, cluster)


@contextmanager
def _checkpoint_folder(target: Target, work_dir: PathLike | None) -> Iterator[Path]:
    if target.path and work_dir is None:
        folder = beside(target.path, "checkpoints")
    else:
        mark = xxh3_64_hexdigest(repr(target.path or target.name).encode())
        parent = as_path(tempfile.gettempdir() if work_dir is None else work_dir, "work_dir")
        is_inside = target.path and parent.resolve().is_relative_to(target.path.resolve())
        if work_dir is not None and (is_inside or parent.is_file()):
            raise InputError(f"{parent}: work_dir must be a folder outside the target")
        folder = parent.absolute() / f".voroprune-checkpoints-{mark}"
    with claimed(folder, target.name):
        try:
            yield folder
        except InputError:
            if not any(folder.glob("rank-*/*.npz")):  # nothing that was costly would be lost
                clear(folder)
            raise
        clear(folder)


def _save_shard(step: Step, saved: Checkpoints, shard: int) -> None:
    if not saved.folder.is_dir():
        raise InputError(
            f"{saved.folder}: a worker cannot see it; put --work-dir on shared storage"
        )
    with start_workers(1) as workers:
        # A task that is tried again may have done some of its shards.
        for result in step.results([] if saved.has(shard) else [shard], workers):
            saved.save(shard, result)


def _document_count(result: Any) -> int:
    return len(result["lengths"] if isinstance(result, dict) else result)
