"""Writes a new PLAID index with the chunks, pids and side files of its source."""

import filecmp
import json
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.codecs.plaid import CODES, NBITS, RESIDUALS, PlaidCodec
from voroprune.core.collection import Collection
from voroprune.core.ragged import Ragged, offsets_of, spans
from voroprune.core.sizes import total_bytes
from voroprune.errors import InputError
from voroprune.io.arrays import ArrayWriter
from voroprune.io.paths import files_below
from voroprune.io.spill import spilled
from voroprune.stores.base import RECORD, Store
from voroprune.stores.local import LocalTarget
from voroprune.stores.plaid.id_maps import is_pylate, is_ragatouille
from voroprune.stores.plaid.inverted import inverted_file
from voroprune.stores.plaid.places import is_pinned, places
from voroprune.stores.plaid.reading import CACHES, INNER, Chunk, PlaidStore
from voroprune.stores.plaid.tensors import locate, save_torch

_REWRITTEN = re.compile(
    r"\d+\.(codes|residuals)\.(pt|npy)|\d+\.metadata\.json|doclens\.\d+\.json"
    r"|ivf\.pid\.pt|ivf(_lengths)?\.npy|metadata\.json|plan\.json"
)
_COPIED = re.compile(
    r"(centroids|avg_residual|buckets|bucket_cutoffs|bucket_weights|cluster_threshold)\.(pt|npy)"
    r"|(plaid_ids_to_documents|documents_ids_to_plaid)_ids\.(pkl|sqlite)|metadata\.db(-shm|-wal)?"
    r"|(collection|pid_docid_map|docid_metadata_map)\.json"
)
"""These files of the engines are copied as they are."""

_CODES_AT_ONCE = 1 << 20
_HEADER_BYTES = 2048  # This allows for the headers and JSON of a chunk, or of the whole index.


class PlaidTarget(LocalTarget):
    """A PLAID index that keeps its source's centroids, and is laid out for the same engine."""

    metric = "cosine"
    takes_nbits = True
    codec: PlaidCodec

    def __init__(self, path: Path, source: PlaidStore, nbits: int | None) -> None:
        super().__init__(path)
        width = source.quantiser.centroids.shape[1]
        if nbits is not None and (nbits not in NBITS or width * nbits % 8):
            raise InputError(f"nbits must be 1, 2, 4 or 8, and fill whole bytes, not {nbits!r}")
        if nbits not in (None, source.nbits) and source.is_stanford and width % (8 * (nbits or 1)):
            fitting = ", ".join(str(bits) for bits in NBITS if not width % (8 * bits))
            raise InputError(
                f"ColBERT cannot add documents of width {width} to an index of {nbits} bits, since "
                f"the width must be a multiple of 8 times nbits; choose among {fitting}"
            )
        if source.path.name == INNER and is_pylate(source.path.parent):
            raise InputError(f"{source.name}: PyLate keeps its ids one folder up; give that folder")
        if is_ragatouille(source.path) and is_pinned(source.path, self.path):
            self.remarks = [
                "RAGatouille will find it at this path only. One that can move needs a name other "
                "than the source's, in a folder called indexes."
            ]
        self._source = source
        # ColBERT looks up one centroid for each query token, and next-plaid only those that score
        # 0.4. They would miss the documents that gave a centroid up, so those stay on its list.
        self._keeps_lists = source.format in ("colbert", "next-plaid")
        self._pid_type = np.int32 if source.is_stanford else np.int64
        self._inner = source.folder.relative_to(source.path)
        self.codec = PlaidCodec(source.quantiser, source.code_type.itemsize, nbits and int(nbits))

    def reading(self, source: Store) -> Store:
        reader = copy(self._source)
        reader.yields_bytes = True
        return reader

    def how_to_add(self) -> str:
        if self._keeps_lists:
            # A document that came in shrunk would be on fewer lists than the others.
            return f"voroprune shrink {shlex.quote(self.name)} NEW  # after your engine's own add"
        if is_pylate(self._source.path):
            return f"index.add_documents(ids, list({self.later}))"
        return f"index.update([torch.tensor(vectors) for vectors in {self.later}])"

    def is_part(self, file: Path) -> bool:
        """Return whether a file is an engine's, or an exact copy of a side file of the source."""
        is_engines = any(names.fullmatch(file.name) for names in (_REWRITTEN, _COPIED, CACHES))
        if is_engines and file.parent in (Path(), Path(INNER)):
            return True
        pair = self._source.path / file, self.path / file
        return all(path.is_file() for path in pair) and filecmp.cmp(*pair, shallow=False)

    def build(self, batches: Iterable[Collection], path: Path) -> None:
        source, folder = self._source, path / self._inner
        folder.mkdir(parents=True)
        for file in self._side_files():
            (copied := path / file.relative_to(source.path)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(file, copied)
        chunks = self._write_chunks(iter(batches), folder, path.parent)
        self._write_lists(chunks, folder, path.with_name("pids"))
        self._write_buckets(folder)
        self._write_records(chunks, folder)

    def bytes_for(self, batches: Iterable[Collection]) -> int:
        source, centroids = self._source, len(self._source.quantiser.centroids)
        total, records = total_bytes(self._side_files()), _as_json(self._renewed(source.metadata))
        total += _HEADER_BYTES * (1 + len(source.chunks)) + 2 * len(records)
        pid_bytes = np.dtype(self._pid_type).itemsize
        if source.lists is not None:
            pids, lengths = source.lists
            total += len(lengths) * (8 if source.is_stanford else 4)
            total += pids.shape[0] * pid_bytes if self._keeps_lists else 0
        for batch in batches:
            total += len(batch.vectors) * self.codec.row_bytes(batch.width, batch.vectors.dtype)
            total += len(_as_json(batch.lengths.tolist(), None)) - 1
            if source.lists is not None and not self._keeps_lists:
                entries = np.unique(batch.owners() * centroids + batch.token_data[CODES])
                total += pid_bytes * len(entries)
        return total

    def disk_bytes(self) -> int:
        return total_bytes(files_below(self.path))

    def opened(self) -> Store:
        return PlaidStore(self.path)

    def _side_files(self) -> list[Path]:
        source = self._source
        return [
            file
            for file in source.files
            if not source.is_cache(file)
            and file != source.path / RECORD
            and not (file.parent == source.folder and _REWRITTEN.fullmatch(file.name))
        ]

    def _write_chunks(
        self, batches: Iterator[Collection], folder: Path, scratch: Path
    ) -> list[Chunk]:
        """Write the batches' codes and residuals, split into the same chunks as the source."""
        source, chunks, rest = self._source, [], next(batches)
        for number, old in enumerate(source.chunks):
            place = scratch if source.is_stanford else folder
            paths = [place / f"{number}.{kind}.npy" for kind in ("codes", "residuals")]
            lengths, missing = [], len(old.lengths)
            with paths[0].open("wb") as code_file, paths[1].open("wb") as residual_file:
                codes, residuals = ArrayWriter(code_file), ArrayWriter(residual_file)
                while True:
                    part, rest = rest[:missing], rest[missing:]
                    codes.append(part.token_data[CODES].astype(source.code_type))
                    residuals.append(part.token_data[RESIDUALS])
                    lengths.append(part.lengths)
                    if not (missing := missing - len(part)):
                        break
                    rest = next(batches)
                codes.finish()
                residuals.finish()
            if source.is_stanford:
                for path in paths:
                    save_torch(folder / f"{path.stem}.pt", locate(path)[0].mapped())
                    path.unlink()
            arrays = [locate(folder / (path.stem + source.suffix))[0] for path in paths]
            chunks.append(Chunk(np.concatenate(lengths), *arrays))
        for _ in batches:  # The producer makes its last checks at the end.
            pass
        return chunks

    def _write_lists(self, chunks: list[Chunk], folder: Path, scratch: Path) -> None:
        """Write the inverted file, which lists the documents of each centroid."""
        source = self._source
        if source.lists is None and not source.is_stanford:
            return
        slots = max(len(source.quantiser.centroids), len(source.lists[1]) if source.lists else 0)
        if source.lists is not None and self._keeps_lists:
            old, lengths = source.lists[0].mapped(), source.lists[1]
            if len(old) and not 0 <= old.min() <= old.max() < len(source.sizes()):
                raise InputError(f"{source.lists[0].path}: it lists unknown pids; build it again")
            pids = spilled(old.shape, self._pid_type, scratch)
            pids[:] = old
            lengths = np.pad(lengths, (0, slots - len(lengths)))
        else:
            coded = source.chunks if self._keeps_lists else chunks
            pids, lengths = inverted_file(
                lambda: self._codes(coded), slots, self._pid_type, scratch
            )
        if source.is_stanford:
            save_torch(folder / "ivf.pid.pt", pids, lengths)
        else:
            np.save(folder / "ivf.npy", pids)
            np.save(folder / "ivf_lengths.npy", lengths.astype(np.int32))

    def _codes(self, chunks: list[Chunk]) -> Iterator[Ragged]:
        for chunk in chunks:
            offsets = offsets_of(chunk.lengths)
            for span in spans(chunk.lengths, _CODES_AT_ONCE):
                start, stop = offsets[[span.start, span.stop]].tolist()
                codes = self._source.codes_of(chunk.codes.part(start, stop - start))
                yield Ragged(codes, chunk.lengths[span])

    def _write_buckets(self, folder: Path) -> None:
        quantiser = self.codec.quantiser
        if self.codec.is_new and self._source.is_stanford:
            save_torch(folder / "buckets.pt", quantiser.cutoffs, quantiser.weights)
        elif self.codec.is_new:
            np.save(folder / "bucket_cutoffs.npy", quantiser.cutoffs)
            np.save(folder / "bucket_weights.npy", quantiser.weights)

    def _write_records(self, chunks: list[Chunk], folder: Path) -> None:
        """Write the JSON files that describe each chunk and the whole index."""
        source, documents, vectors = self._source, 0, 0
        records: dict[str, Any] = {}
        for number, chunk in enumerate(chunks):
            count, rows = len(chunk.lengths), chunk.codes.shape[0]
            record = {"passage_offset": documents, "num_passages": count}
            record = record if source.is_stanford else {"num_documents": count}
            if not source.is_stanford and "num_documents" not in source.metadata:
                record["num_passages"] = count  # Early versions of fast-plaid use this name.
            record |= {"num_embeddings": rows, "embedding_offset": vectors}
            records[f"{number}.metadata.json"] = record
            (folder / f"doclens.{number}.json").write_bytes(_as_json(chunk.lengths.tolist(), None))
            documents, vectors = documents + count, vectors + rows
        totals = {"num_embeddings": vectors, "avg_doclen": vectors / max(1, documents)}
        totals |= {"num_documents": documents} if "num_documents" in source.metadata else {}
        records["metadata.json"] = self._renewed(source.metadata) | totals
        if (source.folder / "plan.json").exists():
            records["plan.json"] = self._renewed(source.read_object("plan.json"))
        for name, record in records.items():
            (folder / name).write_bytes(_as_json(record))

    def _renewed(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of the source's metadata, with the target's nbits and paths."""
        record = {key: deepcopy(record[key]) for key in record if key not in ("frozen", "mutable")}
        config = record["config"] if isinstance(record.get("config"), dict) else record
        config["nbits"] = self.codec.quantiser.nbits
        if self._source.is_stanford:
            config |= places(config, self._source.path, self.path)
            extra = record.get("RAGatouille")
            if isinstance(extra, dict) and isinstance(extra.get("index_config"), dict):
                extra["index_config"]["index_name"] = config["index_name"]
        return record


def _as_json(value: object, indent: int | None = 4) -> bytes:
    return json.dumps(value, indent=indent, separators=None if indent else (",", ":")).encode()
