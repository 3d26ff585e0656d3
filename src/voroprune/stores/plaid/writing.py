"""A new index with the chunks, pids and side files of its source."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from copy import copy, deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.collection import Collection
from voroprune.errors import InputError
from voroprune.paths import files_below
from voroprune.ragged import Ragged, offsets_of, spans
from voroprune.sizes import total_bytes
from voroprune.spill import spilled
from voroprune.stores.arrays import ArrayWriter
from voroprune.stores.base import RECORD, Store
from voroprune.stores.local import LocalTarget
from voroprune.stores.plaid.codec import CODES, NBITS, RESIDUALS, Coded
from voroprune.stores.plaid.inverted import inverted_file
from voroprune.stores.plaid.reading import CACHES, INNER, Chunk, PlaidStore
from voroprune.stores.plaid.tensors import locate, save_torch

_REWRITTEN = re.compile(
    r"\d+\.(codes|residuals)\.(pt|npy)|\d+\.metadata\.json|doclens\.\d+\.json"
    r"|ivf\.pid\.pt|ivf(_lengths)?\.npy|metadata\.json|plan\.json"
)
_CODES_AT_ONCE = 1 << 20
_HEADER_BYTES = 2048  # for the headers and the records of a chunk, or of the whole index


class PlaidTarget(LocalTarget):
    metric = "cosine"
    takes_nbits = True
    form: Coded

    def __init__(self, path: Path, source: PlaidStore, nbits: int | None) -> None:
        super().__init__(path)
        width = source.codec.centroids.shape[1]
        if nbits is not None and (nbits not in NBITS or width * nbits % 8):
            raise InputError(f"nbits must be 1, 2, 4 or 8, and fill whole bytes, not {nbits!r}")
        self._source = source
        if source.path.name == INNER and any(source.path.parent.glob("plaid_ids_to_*")):
            raise InputError(f"{source.name}: PyLate keeps its ids one folder up; give that folder")
        self._inner = source.folder.relative_to(source.path)
        self.form = Coded(source.codec, source.code_type.itemsize, nbits and int(nbits))

    def reading(self, source: Store) -> Store:
        reader = copy(self._source)
        reader.yields_bytes = True
        return reader

    def is_part(self, file: Path) -> bool:
        is_engines = _REWRITTEN.fullmatch(file.name) or CACHES.fullmatch(file.name)
        is_copy = (self._source.path / file).exists()
        is_index = (self.path / self._inner / "doclens.0.json").exists()
        return is_index and (is_copy or bool(file.parent == self._inner and is_engines))

    def build(self, batches: Iterable[Collection], path: Path) -> None:
        source, folder = self._source, path / self._inner
        folder.mkdir(parents=True)
        for file in self._side_files():
            (copied := path / file.relative_to(source.path)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(file, copied)
            copied.chmod(file.stat().st_mode & 0o777 | 0o600)
        chunks = self._write_chunks(iter(batches), folder, path.parent)
        self._write_lists(chunks, folder, path.with_name("pids"))
        self._write_buckets(folder)
        self._write_records(chunks, folder)

    def bytes_for(self, batches: Iterable[Collection]) -> int:
        source, centroids = self._source, len(self._source.codec.centroids)
        total = total_bytes(self._side_files())
        total += _HEADER_BYTES * (1 + len(source.chunks)) + 2 * len(_as_json(source.metadata))
        if source.lists is not None:
            pids, lengths = source.lists
            total += (
                4 * (pids.shape[0] + 2 * len(lengths)) if source.is_stanford else 4 * len(lengths)
            )
        for batch in batches:
            total += len(batch.vectors) * self.form.row_bytes(batch.width, batch.vectors.dtype)
            total += len(_as_json(batch.lengths.tolist(), None)) - 1
            if source.lists is not None and not source.is_stanford:
                total += 8 * len(np.unique(batch.owners() * centroids + batch.token_data[CODES]))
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
        for _ in batches:  # their producer makes its last checks at the end
            pass
        return chunks

    def _write_lists(self, chunks: list[Chunk], folder: Path, scratch: Path) -> None:
        source = self._source
        slots = max(len(source.codec.centroids), len(source.lists[1]) if source.lists else 0)
        if not source.is_stanford:
            if source.lists is not None:
                pids, lengths = inverted_file(lambda: self._codes(chunks), slots, np.int64, scratch)
                np.save(folder / "ivf.npy", pids)
                np.save(folder / "ivf_lengths.npy", lengths.astype(np.int32))
            return
        # ColBERT looks up one centroid for each query token, and would miss the documents that
        # gave that centroid up. So they stay on every list that they were on.
        if source.lists is None:
            pids, lengths = inverted_file(
                lambda: self._codes(source.chunks), slots, np.int32, scratch
            )
        else:
            old, lengths = source.lists[0].mapped(), source.lists[1]
            if len(old) and not 0 <= old.min() <= old.max() < len(source.sizes()):
                raise InputError(f"{source.lists[0].path}: it lists unknown pids; build it again")
            pids = spilled(old.shape, np.int32, scratch)
            pids[:] = old
        save_torch(folder / "ivf.pid.pt", pids, np.pad(lengths, (0, slots - len(lengths))))

    def _codes(self, chunks: list[Chunk]) -> Iterator[Ragged]:
        for chunk in chunks:
            offsets = offsets_of(chunk.lengths)
            for span in spans(chunk.lengths, _CODES_AT_ONCE):
                start, stop = offsets[[span.start, span.stop]].tolist()
                codes = self._source.codes_of(chunk.codes.part(start, stop - start))
                yield Ragged(codes, chunk.lengths[span])

    def _write_buckets(self, folder: Path) -> None:
        codec = self.form.codec
        if self.form.is_new and self._source.is_stanford:
            save_torch(folder / "buckets.pt", codec.cutoffs, codec.weights)
        elif self.form.is_new:
            np.save(folder / "bucket_cutoffs.npy", codec.cutoffs)
            np.save(folder / "bucket_weights.npy", codec.weights)

    def _write_records(self, chunks: list[Chunk], folder: Path) -> None:
        source, documents, vectors = self._source, 0, 0
        records: dict[str, Any] = {}
        for number, chunk in enumerate(chunks):
            count, rows = len(chunk.lengths), chunk.codes.shape[0]
            record = {"passage_offset": documents, "num_passages": count}
            record = record if source.is_stanford else {"num_documents": count}
            if not source.is_stanford and "num_documents" not in source.metadata:
                record["num_passages"] = count  # its name in early versions of fast-plaid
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
        record = {key: deepcopy(record[key]) for key in record if key not in ("frozen", "mutable")}
        config = record["config"] if isinstance(record.get("config"), dict) else record
        config["nbits"] = self.form.codec.nbits
        # RAGatouille opens the index that these name, whichever folder it was given.
        places = {
            "index_name": self.path.name,
            "index_root": self.path.parent,
            "index_path": self.path,
        }
        config |= {key: str(place) for key, place in places.items() if config.get(key)}
        return record


def _as_json(value: object, indent: int | None = 4) -> bytes:
    return json.dumps(value, indent=indent, separators=None if indent else (",", ":")).encode()
