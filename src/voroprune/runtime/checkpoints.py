"""Saves each finished shard's result as a file, for a later run or another process."""

import dataclasses
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128

from voroprune.core.collection import Collection
from voroprune.core.ragged import Ragged
from voroprune.core.strings import storable
from voroprune.errors import InputError
from voroprune.io.arrays import open_arrays
from voroprune.runtime.steps import Arrays, Step

_GROUPS = ("token_data", "columns", "metadata")


class Checkpoints:
    """One step's checkpoints. Its key names their folder, so a stale one is never used."""

    def __init__(self, home: Path, step: Step) -> None:
        self._step = step
        edges = [shard[-1:] for shard in step.shards or ()]
        self.folder = home / f"{step.name}-{_fingerprint([_package_source(), edges, step.key])}"

    def start(self) -> None:
        """Make the folder, and delete those that this step left under other keys."""
        for stale in set(self.folder.parent.glob(f"{self._step.name}-*")) - {self.folder}:
            shutil.rmtree(stale)
        self.folder.mkdir(exist_ok=True)

    def missing(self) -> list[int]:
        return [shard for shard in range(self._step.shard_count) if not self.has(shard)]

    def has(self, shard: int) -> bool:
        return (self.folder / f"{shard}.npz").exists()

    def save(self, shard: int, result: Arrays | Collection) -> None:
        if isinstance(result, Collection):
            if self._step.codec.arrays:  # these hold all that the vectors do
                result = result.replaced(vectors=np.zeros((len(result.vectors), 1), np.float16))
            result = _packed(result, with_metadata=not shard)
        unfinished = self.folder / f"{secrets.token_hex(8)}.tmp"
        try:
            with unfinished.open("wb") as file:
                np.savez(file, allow_pickle=False, **storable(result))
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self.folder / f"{shard}.npz")
        finally:
            unfinished.unlink(missing_ok=True)

    def load(self, shard: int) -> Arrays | Collection:
        path = self.folder / f"{shard}.npz"
        try:
            with open_arrays(path) as readers:
                arrays = {name: reader.whole() for name, reader in readers.items()}
        except InputError:
            path.unlink(missing_ok=True)
            raise OSError(f"{path}: this checkpoint was damaged; run the command again") from None
        if "vectors" not in arrays:
            return arrays
        batch, codec = _unpacked(arrays), self._step.codec
        return batch.replaced(vectors=codec.decode(batch.token_data)) if codec.arrays else batch


def _packed(batch: Collection, with_metadata: bool) -> Arrays:
    """Flatten a batch into arrays. Only the first needs metadata, as writers read it there."""
    arrays = {"vectors": batch.vectors, "lengths": batch.lengths, "ids": batch.ids}
    if batch.members is not None:
        arrays |= {"members": batch.members.values, "member_lengths": batch.members.lengths}
    for group in _GROUPS if with_metadata else _GROUPS[:-1]:
        for name, data in getattr(batch, group).items():
            is_plain = isinstance(data, np.ndarray)
            label = f"{group} {'numpy' if is_plain else 'arrow'} {name.encode().hex()}"
            arrays[label] = data if is_plain else _from_arrow(data)
    return arrays


def _unpacked(arrays: Arrays) -> Collection:
    groups: dict[str, Any] = {group: {} for group in _GROUPS}
    for label, data in arrays.items():
        if " " in label:
            group, kind, name = label.split(" ")
            name = bytes.fromhex(name).decode()
            groups[group][name] = data if kind == "numpy" else _to_arrow(data)
    members = Ragged(arrays["members"], arrays["member_lengths"]) if "members" in arrays else None
    return Collection(
        arrays["vectors"], arrays["lengths"], arrays["ids"], members=members, **groups
    )


def _from_arrow(column: Any) -> np.ndarray:
    import pyarrow as pa

    records, sink = pa.record_batch([column], ["column"]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, records.schema) as stream:
        stream.write_batch(records)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _to_arrow(data: np.ndarray) -> Any:
    import pyarrow as pa

    return pa.ipc.open_stream(pa.py_buffer(data)).read_next_batch()[0]


@cache
def _package_source() -> list[bytes]:
    """Read the package's source, since another version may compute something else."""
    return [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]


def _fingerprint(value: object) -> str:
    digest = xxh3_128()
    for part in _flattened(value):
        digest.update(part)
    return digest.hexdigest()[:20]


def _flattened(value: Any) -> Iterator[bytes]:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, np.ndarray):
        yield from (repr((value.dtype.str, value.shape)).encode(), value.tobytes())
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _flattened(item)
    else:
        yield value if isinstance(value, bytes) else repr(value).encode()
