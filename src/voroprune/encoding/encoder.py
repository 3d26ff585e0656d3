"""Encodes a file of texts into a collection, and resumes if it is interrupted."""

import json
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from xxhash import xxh3_128_hexdigest

from voroprune.core import progress
from voroprune.core.collection import Collection
from voroprune.core.models import MODEL
from voroprune.documents.files import read
from voroprune.documents.inputs import as_array
from voroprune.encoding.text_models import TextModel
from voroprune.errors import InputError, require_whole
from voroprune.io.atomic import make_parents
from voroprune.io.paths import PathLike, as_path
from voroprune.io.privacy import Privacy
from voroprune.io.texts import read_texts, text_file
from voroprune.io.tokens import VOCABULARY
from voroprune.stores import open_target, write_store

DEFAULT_MODEL = "colbert-ir/colbertv2.0"
_SHARD_TEXTS = 256


class Encoder:
    """A late-interaction model that turns texts into a collection.

    :param length: the number of tokens at which documents are cut.
    :param query_length: the same for queries.
    :param attention: also record how much attention each token receives in the last layer.
    """

    def __init__(
        self,
        model: str = DEFAULT_MODEL,
        length: int | None = None,
        query_length: int | None = None,
        attention: bool = False,
    ) -> None:
        self._model = TextModel.load(str(model), length, query_length, attention)
        texts = {token_id: text for text, token_id in self._model.tokenizer.get_vocab().items()}
        vocabulary = [texts.get(token_id, "") for token_id in range(max(texts) + 1)]
        self._metadata = {
            MODEL: np.array(str(Path(model).resolve()) if Path(model).exists() else model),
            VOCABULARY: np.array(json.dumps(vocabulary, ensure_ascii=False, separators=(",", ":"))),
        }

    def __call__(
        self, ids: list[str], texts: list[str], as_queries: bool = False, batch_size: int = 16
    ) -> Collection:
        """Return float16 vectors, with their token ids unless the model pools its tokens."""
        tokens = self._model(texts, as_queries, batch_size)
        vectors = [tensor.half().cpu().numpy() for tensor in tokens.pop("vectors")]
        token_data = {name: np.concatenate([*map(as_array, tokens[name])]) for name in tokens}
        if "token_ids" in token_data:
            token_data["token_ids"] = token_data["token_ids"].astype(np.int32)
        lengths = [len(document) for document in vectors]
        return Collection(
            np.concatenate(vectors), lengths, ids, token_data, metadata=self._metadata
        )


def encode(
    texts: PathLike,
    target: PathLike,
    *,
    as_queries: bool = False,
    model: str = DEFAULT_MODEL,
    length: int | None = None,
    attention: bool = False,
    batch_size: int = 16,
    overwrite: bool = False,
) -> None:
    """Encode texts with a late-interaction model, and write the vectors with their token ids.

    Finished shards are kept beside the target, so the same call resumes an interrupted one.

    :param texts: a JSONL or TSV file of ids and texts, or a BEIR folder.
    :param target: the local path to write, in any format that `write` knows.
    :param model: the name of a model on the Hugging Face hub, or the path of a local one.
    :param as_queries: encode the texts as queries, and not as documents.
    :param overwrite: replace the target if it exists.
    :param length: the number of tokens at which documents are cut. The default is the model's.
    :param batch_size: how many texts the model encodes at once.
    :param attention: also store the weights that the method `attention` needs.

    >>> import voroprune
    >>> voroprune.encode("corpus.jsonl", "docs.npz")  # doctest: +SKIP
    >>> voroprune.encode("queries.tsv", "queries.npz", as_queries=True)  # doctest: +SKIP
    """
    path = text_file(as_path(texts, "texts"), as_queries)
    output = open_target(target, is_conversion=True, privacy=Privacy.of(path))
    if output.path is None:
        raise InputError(f"{output.name}: encode to a local path, and convert that")
    output.check(overwrite, [path, model])
    require_whole("batch_size", batch_size, 1)
    if as_queries and length is not None:
        raise InputError("length applies to documents, and the model sets that of queries; drop it")
    # Reading the whole file first finds a bad line now, and not after hours of encoding.
    total = sum(1 for _ in read_texts(path, as_queries))
    if not total:
        raise InputError(f"{path}: there are no texts below its header; check the file")
    encoder = Encoder(model, length, attention=attention)
    real = output.path.resolve()
    shards = real.with_name(f".{real.name}.encoding")
    options = [model, _last_change(Path(model)), length, as_queries, attention]

    def batches() -> Iterator[Collection]:
        records = read_texts(path, as_queries)
        while shard := list(islice(records, _SHARD_TEXTS)):
            # A shard's name hashes its texts and options, so a stale shard is never picked up.
            file = shards / f"{xxh3_128_hexdigest(json.dumps([options, shard]).encode())}.npz"
            if not file.exists():
                ids, contents = map(list, zip(*shard, strict=True))
                write_store([encoder(ids, contents, as_queries, batch_size)], file)
            yield read(file)

    make_parents(shards, output.privacy)
    shards.mkdir(0o700, exist_ok=True)
    output.save(progress.counted(batches(), "Encoding", total), overwrite)
    shutil.rmtree(shards)


def _last_change(folder: Path) -> int:
    """Return when a local model was last saved, or 0 for a model on the hub."""
    return max((file.stat().st_mtime_ns for file in folder.rglob("*")), default=0)
