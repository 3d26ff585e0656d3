"""Ray Data as a cluster for the engine. Shards pass through shared storage, not Ray's memory."""

import io
import logging
import os
import pickle
import site
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.errors import InputError, needing, one_line

_TASKS_PER_CORE = 8

Cluster = Callable[[Callable[[int], None], list[int]], Iterator[int]]
"""Calls a function on each of some shards, anywhere, and yields those that are done."""


@contextmanager
def ray_cluster(address: str | None, cores: int, on_gpus: bool = False) -> Iterator[Cluster]:
    """Use the Ray that this process is in, join one by its address, or else start a private one."""
    with ExitStack() as stack:
        is_joined = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if not is_joined and address is None:
            stack.enter_context(private_environment())
        with needing("the engine 'ray'", "ray[data]>=2.61"):
            import ray.data
        if not is_joined:
            own = {"num_cpus": cores, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
            stack.callback(ray.shutdown)
            try:
                with redirect_stdout(sys.stderr):
                    options = {} if address else own | {"object_store_memory": 100 << 20}
                    options |= {"logging_level": logging.ERROR, "log_to_driver": False}
                    ray.init(address or "local", **options)
            except (ConnectionError, ValueError) as error:
                raise ConnectionError(
                    f"no Ray at {address or 'home'} ({one_line(error)})"
                ) from None
        if on_gpus and not ray.cluster_resources().get("GPU"):  # its tasks would wait for ever
            raise InputError("the Ray cluster has no GPU; add one, or use the device 'cpu'")
        yield partial(_run, on_gpus=on_gpus)


@contextmanager
def private_environment() -> Iterator[None]:
    """Set the environment so that a Ray that is started here sends nothing off the machine.

    Switching its usage statistics off is not enough: it would still ask cloud metadata addresses
    unless it finds a bootstrap file in its home, and still post one report.
    """

    with (
        tempfile.TemporaryDirectory(prefix="vr", ignore_cleanup_errors=True) as home,
        socket.socket() as closed,
    ):
        closed.bind(("127.0.0.1", 0))  # ours, and never listening
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{closed.getsockname()[1]}/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_DISABLE_IMPORT_WARNING": "1",
            # These would otherwise move with the home.
            "PYTHONUSERBASE": site.getuserbase(),
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        }
        for name, file in (
            ("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
            ("AWS_CONFIG_FILE", "config"),
        ):
            settings[name] = os.environ.get(name, str(Path.home() / ".aws" / file))
        before = {name: os.environ.get(name) for name in settings}
        os.environ.update(settings)
        try:
            yield
        finally:
            for name, value in before.items():
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})


def _run(
    function: Callable[[int], None], shards: list[int], on_gpus: bool = False
) -> Iterator[int]:
    import ray.data

    with warnings.catch_warnings(action="ignore"):  # copying reads Ray's own outdated settings
        context = ray.data.DataContext.get_current().copy()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    # Sent once for each worker, not with every task.
    _Pickler(buffer := io.BytesIO()).dump(function)
    work = partial(_in_worker, [ray.put(buffer.getvalue())], np.array(shards))
    # Ray refuses to give out GPUs without a batch size.
    options = {"batch_size": 1, "num_gpus": 1} if on_gpus else {"batch_size": None}
    with ray.data.DataContext.current(context):
        # A core idles between two tasks, so a task takes several shards where there are many.
        tasks = max(_TASKS_PER_CORE * int(ray.cluster_resources().get("CPU", 1)), len(shards) // 16)
        indices = ray.data.range(len(shards), override_num_blocks=min(tasks, len(shards)))
        for row in indices.map_batches(work, **options).iter_rows():
            if row["error"]:
                raise (InputError if row["is_input"] else OSError)(row["error"])
            yield row["shard"]


def _in_worker(reference: list[Any], shards: np.ndarray, batch: dict[str, Any]) -> dict[str, list]:
    outcomes: dict[str, list] = {"shard": [], "error": [], "is_input": []}
    for shard in shards[batch["id"]].tolist():
        failure: Exception | None = None
        try:
            _fetched(reference[0])(shard)
        except (InputError, OSError) as error:  # Ray would bury the message in a traceback
            failure = error
        outcomes["shard"].append(shard)
        outcomes["error"].append(str(failure or ""))
        outcomes["is_input"].append(isinstance(failure, InputError))
    return outcomes


@lru_cache(maxsize=1)
def _fetched(reference: Any) -> Callable[[int], None]:
    import ray

    return pickle.loads(ray.get(reference))  # from our own driver, like all that Ray runs


class _Pickler(pickle.Pickler):
    """Sends an array that fills a file as the path of that file."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.memmap) and value.filename:
            value.flush()
            return np.memmap, (value.filename, value.dtype, "r+", 0, value.shape)
        return NotImplemented
