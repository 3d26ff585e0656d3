"""Drives one PLAID engine, in that engine's own environment: `python driver.py ENGINE`.

Each line on stdin is a JSON call, and each line on stdout its result. Vectors travel as .npz files.
"""

import json
import os
import random
import sys
import time
import traceback
from contextlib import chdir, contextmanager
from importlib import util
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch


def tensors(path):
    with np.load(path) as arrays:
        vectors = torch.from_numpy(arrays["vectors"].astype(np.float32))
        return list(vectors.split(arrays["lengths"].tolist())), arrays["ids"].tolist()


class Engine:
    def search(self, folder, queries, k=10, **options):
        """Each query's (id, score) hits, and the processor time that all of them took."""
        asked, find = tensors(queries)[0], self.searcher(folder, k, **options)
        find(asked[0])
        start = time.process_time()
        hits = [find(query) for query in asked]
        return {"hits": hits, "seconds": time.process_time() - start}

    def run(self, folder, docs, line):
        """A line that voroprune has printed, with the names that a user would have at hand."""
        import voroprune

        documents, ids = tensors(docs)
        given = {"ids": ids, "embeddings": [document.numpy() for document in documents]}
        exec(line, given | {"index": self.opened(folder), "torch": torch, "voroprune": voroprune})


class FastPlaid(Engine):
    def opened(self, folder):
        from fast_plaid.search import FastPlaid

        return FastPlaid(index=folder, device="cpu")

    def build(self, folder, docs, nbits, chunk=25_000, freeze=False, **options):
        documents, ids = tensors(docs)
        index, rows = self.opened(folder), [{"name": str(id_)} for id_ in ids]
        index.create(documents, nbits=nbits, batch_size=chunk, metadata=rows, **options)
        if freeze:
            index.freeze()

    def add(self, folder, docs, **options):
        documents, ids = tensors(docs)
        rows = [{"name": str(id_)} for id_ in ids]
        self.opened(folder).update(documents, metadata=rows, **options)

    def delete(self, folder, ids):
        self.opened(folder).delete(ids)

    def searcher(self, folder, k, **options):
        index = self.opened(folder)
        return lambda query: index.search(query[None], top_k=k, show_progress=False, **options)[0]

    def names(self, folder):
        from fast_plaid import filtering

        return [row["name"] for row in filtering.get(folder)]


class PyLate(Engine):
    def opened(self, folder, **options):
        from pylate import indexes

        path = Path(folder)
        options.setdefault("use_fast", (path / "fast_plaid_index").exists())
        return indexes.PLAID(str(path.parent), path.name, show_progress=False, **options)

    def build(self, folder, docs, **options):
        documents, ids = tensors(docs)
        index = self.opened(folder, override=True, **options)
        index.add_documents(ids, [document.numpy() for document in documents])

    def add(self, folder, docs):
        documents, ids = tensors(docs)
        self.opened(folder).add_documents(ids, [document.numpy() for document in documents])

    def delete(self, folder, ids):
        self.opened(folder).remove_documents(ids)

    def searcher(self, folder, k):
        index = self.opened(folder)
        return lambda query: [(h["id"], h["score"]) for h in index([query.numpy()], k=k)[0]]


class Colbert(Engine):
    """colbert-ai, with ready vectors in place of its model. A passage is its number in `ready`."""

    def __init__(self):
        import colbert.index_updater
        import colbert.indexing.collection_indexer
        import colbert.searcher
        from colbert.indexing.collection_encoder import CollectionEncoder
        from colbert.modeling.colbert import ColBERT

        def encode_passages(_, passages):
            documents = [self.ready[int(passage)] for passage in passages]
            return torch.cat(documents), [len(document) for document in documents]

        CollectionEncoder.encode_passages = encode_passages
        for module in (
            colbert.index_updater,
            colbert.indexing.collection_indexer,
            colbert.searcher,
        ):
            module.Checkpoint = lambda *_, **__: None
        ColBERT.try_load_torch_extensions(False)

    def passages(self, docs):
        self.ready = tensors(docs)[0]
        return [str(number) for number in range(len(self.ready))]

    def build(self, folder, docs, nbits, chunk=25_000):
        from colbert.data import Collection
        from colbert.indexing.collection_indexer import encode
        from colbert.infra import ColBERTConfig

        Path(folder).mkdir()
        Collection.get_chunksize = lambda _: chunk
        config = ColBERTConfig(nbits=nbits, index_path=folder, checkpoint=str(Path(folder).parent))
        encode(config, self.passages(docs), None, None, verbose=0)

    def opened(self, folder, **options):
        from colbert import Searcher
        from colbert.infra import ColBERTConfig

        path, config = Path(folder), ColBERTConfig(**options)
        parent = str(path.parent)
        return Searcher(path.name, parent, ["unused"], config, index_root=parent, verbose=0)

    def unpad(self, folder):
        """ColBERT pads the inverted file that it builds, and its own add then trips over that."""
        pids, lengths = torch.load(f"{folder}/ivf.pid.pt")
        torch.save((pids[: lengths.sum()].clone(), lengths), f"{folder}/ivf.pid.pt")

    def updater(self, folder):
        from colbert import IndexUpdater

        searcher = self.opened(folder)
        return IndexUpdater(searcher.config, searcher, checkpoint="unused")

    def add(self, folder, docs):
        updater = self.updater(folder)
        updater.add(self.passages(docs))
        updater.persist_to_disk()

    def delete(self, folder, ids):
        updater = self.updater(folder)
        updater.remove(ids)
        updater.persist_to_disk()

    def searcher(self, folder, k, **options):
        searcher = self.opened(folder, **options)

        def find(query):
            pids, _, scores = searcher.dense_search(query[None], k)
            return list(zip(pids, scores, strict=True))

        return find


class Ragatouille:
    """Its own model class, on texts. Each call loads the index anew, in the working folder `at`."""

    def __init__(self):
        # The package's own __init__ would import LangChain and LlamaIndex.
        sys.modules["ragatouille"] = util.module_from_spec(util.find_spec("ragatouille"))

    def checkpoint(self, folder, words):
        """A tiny model with random weights, in which a word's vector is mostly the word's own."""
        from safetensors.torch import save_file
        from transformers import BertConfig, BertModel, BertTokenizerFast

        torch.manual_seed(0)
        words = ["[PAD]", "[unused0]", "[unused1]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
        config = BertConfig(len(words), 64, 1, 2, 16)
        config.save_pretrained(folder)
        weights = {f"bert.{name}": value for name, value in BertModel(config).state_dict().items()}
        weights["bert.embeddings.word_embeddings.weight"][7:] *= 30
        weights["linear.weight"] = torch.randn(128, 64)
        save_file(weights, f"{folder}/model.safetensors", {"format": "pt"})
        Path(folder, "vocab.txt").write_text("\n".join(words))
        BertTokenizerFast(f"{folder}/vocab.txt").save_pretrained(folder)
        Path(folder, "artifact.metadata").write_text("{}")

    @contextmanager
    def model(self, at, path, **options):
        from ragatouille.models.colbert import ColBERT

        with chdir(at):
            model = ColBERT(path, verbose=0, **options)
            try:
                yield model
            finally:
                model.run_context.__exit__(None, None, None)

    def opened(self, at, folder):
        return self.model(at, Path(folder), load_from_index=True)

    def build(self, at, checkpoint, name, texts):
        with self.model(at, checkpoint) as model:
            model.index(list(texts.values()), dict(enumerate(texts)), index_name=name)

    def search(self, at, folder, query):
        with self.opened(at, folder) as model:
            return [(hit["document_id"], hit["score"]) for hit in model.search(query, k=3)]

    def add(self, at, folder, texts, rebuild=True):
        """It encodes all texts again unless an index has 5,000; `rebuild=False` pretends so."""
        from ragatouille.models.index import PLAIDModelIndex

        rule = PLAIDModelIndex._should_rebuild
        forced = patch.object(PLAIDModelIndex, "_should_rebuild", lambda *n: rebuild and rule(*n))
        with self.opened(at, folder) as model, forced:
            model.add_to_index(list(texts.values()), dict(enumerate(texts)))

    def delete(self, at, folder, ids):
        with self.opened(at, folder) as model:
            model.delete_from_index(ids)


def main():
    # The engines print as they work, so results get a channel of their own.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    kinds = {"fast-plaid": FastPlaid, "pylate": PyLate, "colbert": Colbert}
    engine = (kinds | {"ragatouille": Ragatouille})[sys.argv[1]]()
    for line in sys.stdin:
        name, arguments, options = json.loads(line)
        random.seed(0)
        torch.manual_seed(0)
        try:
            reply = {"result": getattr(engine, name)(*arguments, **options)}
        except BaseException:  # a panic in Rust is no Exception
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=results, flush=True)


if __name__ == "__main__":
    main()
