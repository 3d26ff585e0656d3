"""Reads a PLAID index. Engines' updates leave its counts wrong, so only shapes are trusted."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voroprune.codecs.plaid import CODES, NBITS, RESIDUALS, Quantiser
from voroprune.core.collection import Collection, batch_rows
from voroprune.core.ragged import offsets_of
from voroprune.core.sizes import readable_size, total_bytes
from voroprune.errors import InputError
from voroprune.io.arrays import read_json
from voroprune.io.paths import files_below
from voroprune.kernels.cpu.rows import widened
from voroprune.stores.base import DOCUMENT_ID, Block, Store, among, wanted_spans
from voroprune.stores.plaid.id_maps import read_names
from voroprune.stores.plaid.tensors import Stored, locate, verify

CACHES = re.compile(
    r"merged_(codes|residuals)\.(npy|lock|manifest\.json)|.*\.(json|npy)(\.\d+)*\.tmp|plaid\.lock"
    r"|(embeddings|buffer)(\.npy|_(lengths|info)\.json)|sample\.\d+\.pt|ivf\.pt"
)
"""An engine can rebuild these files or do without. Some hold vectors that would undo shrinking."""

INNER = "fast_plaid_index"
_CURE = "the index is empty, damaged or half written, so copy or build it again"


class Chunk(NamedTuple):
    """A run of documents, with their lengths and where their codes and residuals lie."""

    lengths: np.ndarray
    codes: Stored
    residuals: Stored


class PlaidStore(Store):
    """A PLAID index, whose vectors are decoded as they are read.

    :ivar folder: where the engine's files are. In PyLate's wrapper, that is below `path`.
    """

    metric = "cosine"
    path: Path
    own_data = (CODES, RESIDUALS, DOCUMENT_ID)
    is_shareable = True
    yields_bytes = False

    def __init__(self, path: Path) -> None:
        self.name, self.path = str(path), (path := path.absolute())
        self.folder = path / INNER if (path / INNER).is_dir() else path
        self.is_stanford = (self.folder / "centroids.pt").exists()
        self.suffix = ".pt" if self.is_stanford else ".npy"
        self.metadata = self.read_object("metadata.json")
        config = self.metadata.get("config") if self.is_stanford else self.metadata
        count = self.metadata.get("num_chunks")
        self._require(
            isinstance(config, dict) and config.get("nbits") in NBITS and type(count) is int,
            "metadata.json",
            "it lacks num_chunks, or nbits of 1, 2, 4 or 8",
        )
        assert isinstance(config, dict) and isinstance(count, int)
        self.format = "colbert" if self.is_stanford else "fast-plaid"
        self.format = "next-plaid" if "next_plaid_compatible" in config else self.format
        self.model = {"model": config.get("checkpoint"), "query_length": config.get("query_maxlen")}
        self.nbits = int(config["nbits"])
        self.quantiser = self._read_quantiser(self.nbits)
        self.code_type = np.dtype(np.int32 if self.is_stanford else np.int64)
        self.row_bytes = self.code_type.itemsize + self.quantiser.residual_bytes
        self.chunks = self._find_chunks(count)
        self.lists = self._find_lists()
        self._verified: set[int] = set()
        self._names = read_names(path, self.sizes() > 0)
        self._are_ids = self._names is not None and len(set(self._names)) == len(self._names)
        self._list_files()

    def sizes(self) -> np.ndarray:
        lengths = np.concatenate([np.empty(0, np.int64), *(chunk.lengths for chunk in self.chunks)])
        return lengths * self.quantiser.centroids.shape[1]

    def blocks(self, indices: np.ndarray | None = None) -> Iterator[Block]:
        first, rows = 0, batch_rows(self.quantiser.centroids.shape[1])
        for number, chunk in enumerate(self.chunks):
            stop = first + len(chunk.lengths)
            wanted = None if indices is None else among(indices, first, stop) - first
            if wanted is None or len(wanted):
                offsets = offsets_of(chunk.lengths)
                for span in wanted_spans(chunk.lengths, rows, wanted):
                    if not span.start and number not in self._verified:
                        verify(chunk.codes.path)
                        verify(chunk.residuals.path)
                        self._verified.add(number)
                    pids = np.arange(first + span.start, first + span.stop)
                    block = self._block(chunk, span, int(offsets[span.start]), pids)
                    yield first + span.start, block
            first = stop

    def disk_bytes(self) -> int:
        """Return the size without caches. Merged files count for the rows that only they hold."""
        arrays = [array for chunk in self.chunks for array in (chunk.codes, chunk.residuals)]
        merged = [array for array in arrays if CACHES.fullmatch(array.path.name)]
        kept = total_bytes(file for file in self.files if not self.is_cache(file))
        return kept + sum(int(np.prod(array.shape)) * array.dtype.itemsize for array in merged)

    def is_cache(self, file: Path) -> bool:
        return file.parent == self.folder and bool(CACHES.fullmatch(file.name))

    def read_object(self, name: str) -> dict[str, Any]:
        found = read_json(self._existing(name))
        self._require(isinstance(found, dict), name, "it is not a JSON object")
        return found

    def codes_of(self, codes: Stored) -> np.ndarray:
        values, centroids = codes.read(), len(self.quantiser.centroids)
        is_known = not len(values) or 0 <= values.min() <= values.max() < centroids
        self._require(is_known, codes.path.name, "it names a centroid that does not exist")
        return values.astype(np.int32)

    def _block(self, chunk: Chunk, span: slice, row: int, pids: np.ndarray) -> Collection:
        count = int(chunk.lengths[span].sum())
        codes = self.codes_of(chunk.codes.part(row, count))
        residuals = chunk.residuals.part(row, count).read()
        ids, columns = pids, {}
        if self._names is not None and self._are_ids:
            ids = self._names[pids]
        elif self._names is not None:
            columns[DOCUMENT_ID] = self._names[pids]
        token_data = {CODES: codes, RESIDUALS: residuals} if self.yields_bytes else {}
        vectors = self.quantiser.decode(codes, residuals)
        return Collection(vectors, chunk.lengths[span], ids, token_data, columns)

    def _read_quantiser(self, nbits: int) -> Quantiser:
        names = ["buckets"] if self.is_stanford else ["bucket_cutoffs", "bucket_weights"]
        self._arrays("avg_residual")
        arrays = [array for name in ("centroids", *names) for array in self._arrays(name)]
        self._require(len(arrays) == 3, arrays[-1].path.name, "it lacks cutoffs or weights")
        shape = arrays[0].shape
        is_matrix = len(shape) == 2 and 0 not in shape and shape[1] * nbits % 8 == 0
        expected = (shape if is_matrix else None, ((1 << nbits) - 1,), (1 << nbits,))
        parts = []
        for array, shape_due in zip(arrays, expected, strict=True):
            fault = f"its {array.dtype} of shape {array.shape} do not suit {nbits} bits"
            self._require(
                array.shape == shape_due and array.dtype.kind == "f", array.path.name, fault
            )
            verify(array.path)
            values = widened(np.atleast_2d(array.read())).reshape(array.shape)
            is_small = -1000 < values.min() <= values.max() < 1000
            self._require(is_small, array.path.name, "it holds NaN or huge numbers")
            parts.append(values.astype(np.float32, copy=False))
        return Quantiser(*parts)

    def _find_chunks(self, count: int) -> list[Chunk]:
        self._require(count > 0, "metadata.json", "it counts no chunks")
        is_whole = not (self.folder / f"doclens.{count}.json").exists()
        self._require(is_whole, "metadata.json", f"it counts {count} chunks, and there are more")
        all_lengths = [self._lengths(f"doclens.{number}.json") for number in range(count)]
        rows = [int(lengths.sum()) for lengths in all_lengths]
        codes = self._shards("codes", rows, (), "iu")
        residuals = self._shards("residuals", rows, (self.quantiser.residual_bytes,), "u")
        return list(map(Chunk, all_lengths, codes, residuals))

    def _lengths(self, name: str) -> np.ndarray:
        lengths = read_json(self._existing(name))
        is_list = isinstance(lengths, list)
        are_counts = is_list and all(type(n) is int and 0 <= n < 1 << 31 for n in lengths)
        self._require(are_counts, name, "it is not a list of lengths")
        return np.array(lengths, np.int64)

    def _shards(self, kind: str, rows: list[int], row: tuple[int, ...], types: str) -> list[Stored]:
        """Locate each chunk's array, in its own file or else within fast-plaid's merged one."""
        is_frozen = self.metadata.get("frozen") and not self.metadata.get("mutable")
        has_merged = (self.folder / f"merged_{kind}.npy").exists()
        shards, first = [], 0
        manifest: dict[str, Any] | None = None
        for number, count in enumerate(rows):
            name = f"{number}.{kind}"
            if has_merged and (is_frozen or not (self.folder / (name + self.suffix)).exists()):
                array = self._arrays(f"merged_{kind}")[0]
                if manifest is None:
                    manifest = {} if is_frozen else self._manifest(kind)
                    first = sum(manifest.get(f"{i}.{kind}.npy", rows[i]) for i in range(number))
                is_within = manifest.get(f"{name}.npy", count) == count
                if is_within and array.shape and first + count <= array.shape[0]:
                    array = array.part(first, count)
                else:
                    self._require(False, array.path.name, f"it lacks the rows of chunk {number}")
            else:
                array = self._arrays(name)[0]
            is_typed = array.dtype.kind in types and (not row or array.dtype.itemsize == 1)
            fault = (
                f"it is {array.dtype} {array.shape}, for {count:,} rows in doclens.{number}.json"
            )
            self._require(is_typed and array.shape == (count, *row), array.path.name, fault)
            shards.append(array)
            first += (manifest or {}).get(f"{name}.npy", count)
        return shards

    def _manifest(self, kind: str) -> dict[str, int]:
        """Return how many rows each chunk has in a merged file, by the chunk's file name."""
        name = f"merged_{kind}.manifest.json"
        entries = self.read_object(name) if (self.folder / name).exists() else {}
        rows = {
            key: isinstance(entry, dict) and entry.get("rows") for key, entry in entries.items()
        }
        are_counts = all(type(count) is int and count >= 0 for count in rows.values())
        self._require(are_counts, name, "it lacks the rows of a shard")
        return rows  # type: ignore[return-value]

    def _find_lists(self) -> tuple[Stored, np.ndarray] | None:
        """Locate the inverted file's pids without padding, and read each centroid's count."""
        if self.is_stanford:
            is_legacy = (
                not (self.folder / "ivf.pid.pt").exists() and (self.folder / "ivf.pt").exists()
            )
            arrays = self._arrays("ivf" if is_legacy else "ivf.pid")
            if is_legacy:
                return None
            verify(arrays[0].path)
        elif self.metadata.get("compress_only") and not (self.folder / "ivf.npy").exists():
            return None
        else:
            arrays = self._arrays("ivf") + self._arrays("ivf_lengths")
        are_lists = [len(array.shape) == 1 and array.dtype.kind == "i" for array in arrays]
        self._require(are_lists == [True, True], arrays[0].path.name, "it is no inverted file")
        pids, lengths = arrays[0], arrays[1].read().astype(np.int64)
        is_within = (lengths >= 0).all() and lengths.sum(dtype=np.float64) <= pids.shape[0]
        self._require(is_within, pids.path.name, "it is shorter than its lists")
        return pids.part(0, int(lengths.sum())), lengths

    def _list_files(self) -> None:
        def is_hidden(file: Path) -> bool:  # A download may have a .git folder.
            return any(name.startswith(".") for name in file.relative_to(self.path).parts[:-1])

        self.files = [file for file in files_below(self.path) if not is_hidden(file)]
        for file in self.files:
            self._require(file.exists(), str(file), "it is a link that leads nowhere")
        total = total_bytes(self.files)
        if (cached := total - self.disk_bytes()) > total / 100:
            self.remarks = [
                f"The source also has {readable_size(cached)} of engine caches, which are "
                "neither copied nor counted as saved."
            ]

    def _arrays(self, stem: str) -> list[Stored]:
        arrays = locate(self._existing(stem + self.suffix))
        self._require(bool(arrays), stem + self.suffix, "it holds no tensor")
        return arrays

    def _existing(self, name: str) -> Path:
        self._require((self.folder / name).is_file(), name, "it is missing")
        return self.folder / name

    def _require(self, condition: object, name: str, fault: str) -> None:
        if not condition:
            raise InputError(f"{self.folder / name}: {fault}; {_CURE}")
