"""Texts to vectors, through sentence-transformers' late-interaction encoder."""

import json
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_128_hexdigest

from voroprune import progress
from voroprune.collection import Collection
from voroprune.errors import InputError, require_whole
from voroprune.files import read
from voroprune.integrations.texts import read_texts, text_file
from voroprune.paths import PathLike, as_path
from voroprune.stores import write_store
from voroprune.stores.atomic import check_target

DEFAULT_MODEL = "colbert-ir/colbertv2.0"
_SHARD_TEXTS = 256


class Encoder:
    """A late-interaction model. `length` is where documents are cut, in tokens."""

    def __init__(self, model: str = DEFAULT_MODEL, length: int | None = None) -> None:
        try:
            from sentence_transformers import MultiVectorEncoder
            from transformers import logging
        except ImportError:
            raise InputError(
                "encoding needs sentence-transformers 6.3 or later; "
                "run: pip install 'sentence-transformers>=6.3'"
            ) from None
        # The backbone's loader would report ColBERT's projection, which loads apart, as stray.
        verbosity = logging.get_verbosity()
        logging.set_verbosity_error()
        try:
            self._model = MultiVectorEncoder(model)
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"the model {model!r} does not load ({reason}); check it") from None
        finally:
            logging.set_verbosity(verbosity)
        if length is not None:
            limit = getattr(self._model[0].config, "max_position_embeddings", None)
            require_whole("length", length, 4, limit)
            self._model[0].document_length = length

    def __call__(
        self, ids: list[str], texts: list[str], as_queries: bool = False, batch_size: int = 16
    ) -> Collection:
        """Float16 vectors, with the token id of each."""
        encode = self._model.encode_query if as_queries else self._model.encode_document
        outputs = encode(texts, batch_size=batch_size, output_value=None, show_progress_bar=False)

        def scored(name: str) -> list[Any]:
            return [output[name][output["attention_mask"].bool()].cpu() for output in outputs]

        vectors = [tensor.half().numpy() for tensor in scored("token_embeddings")]
        token_ids = np.concatenate([tensor.int().numpy() for tensor in scored("input_ids")])
        lengths = [len(document) for document in vectors]
        return Collection(np.concatenate(vectors), lengths, ids, {"token_ids": token_ids})


def encode(
    texts: PathLike,
    target: PathLike,
    *,
    as_queries: bool = False,
    model: str = DEFAULT_MODEL,
    length: int | None = None,
    batch_size: int = 16,
    overwrite: bool = False,
) -> None:
    """Encode a JSONL or TSV file, or a BEIR folder, into a collection with token ids.

    Finished shards wait beside the target, so the same call continues an interrupted one.
    """
    path = text_file(as_path(texts, "texts"), as_queries)
    check_target(target, overwrite, [path, model])
    require_whole("batch_size", batch_size, 1)
    if as_queries and length is not None:
        raise InputError("length applies to documents, and the model sets that of queries; drop it")
    total = sum(1 for _ in read_texts(path))  # a bad line should not wait for hours of encoding
    if not total:
        raise InputError(f"{path}: there are no texts below its header; check the file")
    encoder = Encoder(model, length)
    real = as_path(target).resolve()
    shards = real.with_name(f".{real.name}.encoding")
    options = [model, _last_change(Path(model)), length, as_queries]

    def batches() -> Iterator[Collection]:
        records = read_texts(path)
        while shard := list(islice(records, _SHARD_TEXTS)):
            # A shard is named by all that decides it, so a stale one is never picked up.
            file = shards / f"{xxh3_128_hexdigest(json.dumps([options, shard]).encode())}.npz"
            if not file.exists():
                ids, contents = map(list, zip(*shard, strict=True))
                write_store([encoder(ids, contents, as_queries, batch_size)], file)
            yield read(file)

    write_store(progress.counted(batches(), "Encoding", total), target, overwrite=overwrite)
    shutil.rmtree(shards)


def _last_change(folder: Path) -> int:
    """When a local model was last saved; 0 for a model on the hub."""
    return max((file.stat().st_mtime_ns for file in folder.rglob("*")), default=0)
