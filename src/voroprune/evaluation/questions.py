"""Queries and relevance labels as index owners hold them: vectors or texts, with their own ids."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.collection import Collection, Source
from voroprune.errors import InputError
from voroprune.evaluation.qrels import Labels, Qrels, read_qrels
from voroprune.evaluation.search import Hits, read_queries, search
from voroprune.inputs import Documents
from voroprune.paths import PathLike, as_path, is_url
from voroprune.stores.base import DOCUMENT_ID
from voroprune.texts import read_ids, read_texts, text_file

_ID_NAME = re.compile(r"(doc|document|corpus|passage|query|p|q)?[_-]?(ids?|no)", re.IGNORECASE)
_TEXT_SUFFIXES = (".jsonl", ".json", ".tsv", ".csv", ".txt", ".gz")


@dataclass(frozen=True)
class Questions:
    """:param labels: those of the queries that have any.
    :param names: what the labels call each document, if not by its id.
    :param places: what messages call the labels and the names.
    """

    queries: Collection
    labels: Labels
    names: np.ndarray | None = None
    places: tuple[str, str] = ("qrels", "ids")

    @staticmethod
    def read(
        queries: Documents,
        qrels: Qrels | None,
        source: Source,
        model: str | None = None,
        ids: PathLike | Sequence[Any] | None = None,
    ) -> "Questions":
        """:param source: the documents, which may know the model that encodes text."""
        place = _named(queries, "queries")
        names = read_ids(as_path(ids)) if isinstance(ids, str | os.PathLike) else ids
        if names is not None and qrels is None:
            raise InputError("ids names documents for relevance labels; give qrels, or drop it")
        labels = {} if qrels is None else read_qrels(qrels)
        if (texts := query_texts(queries)) is not None:
            judged = labels_of(list(texts), labels, _named(qrels, "qrels")) if labels else texts
            asked = encoded({id_: texts[id_] for id_ in judged}, source, model)
        elif model is not None:
            raise InputError("model encodes text queries, and these are vectors; drop it")
        else:
            asked = read_queries(queries)
        if not len(asked):
            raise InputError(f"{place}: there are no queries; give at least one")
        if not asked.lengths.all():
            empty = asked.ids[np.argmin(asked.lengths)].item()
            raise InputError(f"{place}: query {empty!r} is empty; leave it out")
        if qrels is not None:
            labels = labels_of(asked.ids.astype(str).tolist(), labels, _named(qrels, "qrels"))
            _require_ids(place, asked.ids, asked.columns)
        places = _named(qrels, "qrels"), _named(ids, "ids")
        return Questions(asked, labels, None if names is None else np.array(names, str), places)

    def fewer(self, most: int) -> "Questions":
        """A fixed random choice of the queries, the judged ones first."""
        ids = self.queries.ids.astype(str)
        shuffled = np.random.default_rng(0).permutation(len(ids))
        is_unjudged = [id_ not in self.labels for id_ in ids[shuffled].tolist()]
        return self.only(np.sort(shuffled[np.argsort(is_unjudged, kind="stable")][:most]))

    def only(self, chosen: np.ndarray) -> "Questions":
        ids = self.queries.ids[chosen].astype(str).tolist()
        labels = {id_: self.labels[id_] for id_ in ids if id_ in self.labels}
        return Questions(self.queries.take(chosen), labels, self.names, self.places)

    def search(self, source: Source, depth: int, threads: int | None, device: str = "cpu") -> Hits:
        hits = search(self.queries, source, depth, threads, device)
        if not hits.vectors:
            raise InputError(f"{source.name}: there are no vectors to search")
        if self.names is not None and len(self.names) != len(hits.ids):
            raise InputError(
                f"{self.places[1]}: it has {len(self.names):,} ids for {len(hits.ids):,} "
                "documents; give one for each, in the order of the index"
            )
        hits = hits if self.names is None else hits._replace(names=self.names)
        if self.labels and hits.names is None:
            _require_ids(source.name, hits.ids, hits.columns)
        return hits

    def unmatched(self, hits: Hits, source: Source) -> list[str]:
        """A note on judged documents that are not there, or an error if the ids do not match."""
        ids = (hits.ids if hits.names is None else hits.names).astype(str)
        judged = np.unique([document for grades in self.labels.values() for document in grades])
        missing = np.setdiff1d(judged, ids).tolist()
        # An index's pids are numbers, which some numeric ids would match by chance.
        are_pids = DOCUMENT_ID in getattr(source, "own_data", ()) and hits.ids.dtype.kind == "i"
        are_pids &= hits.names is None
        if missing and len(missing) >= len(judged) * (0.5 if are_pids else 1):
            raise InputError(
                f"{self.places[0]}: {'few' if len(missing) < len(judged) else 'none'} of its "
                f"document ids, such as {missing[:3]}, is among the collection's, such as "
                f"{ids[:3].tolist()}; give the documents the ids of the labels, or pass --ids"
            )
        note = f"{len(missing):,} of {len(judged):,} judged documents are not in the collection"
        return [f"{note}, such as {missing[0]!r}."] if missing else []


def labels_of(query_ids: list[str], labels: Labels, place: str = "qrels") -> Labels:
    judged = {query: labels[query] for query in query_ids if query in labels}
    if not judged:
        raise InputError(
            f"{place}: none of its query ids, such as {list(labels)[:3]}, is among the queries', "
            f"such as {query_ids[:3]}; give the queries the ids of the labels"
        )
    return judged


def query_texts(queries: Documents) -> dict[str, str] | None:
    """Each id's text, if the queries are texts and not vectors."""
    if isinstance(queries, str | os.PathLike):
        if is_url(queries) or not _holds_texts(path := as_path(queries)):
            return None
        return dict(read_texts(text_file(path, as_queries=True), as_queries=True))
    if isinstance(queries, list | tuple):
        queries = dict(enumerate(queries))
    if (
        isinstance(queries, Mapping)
        and queries
        and all(isinstance(q, str) for q in queries.values())
    ):
        return {str(id_): text for id_, text in queries.items()}
    return None


def encoded(texts: dict[str, str], source: Source, model: str | None) -> Collection:
    from voroprune.integrations.encoder import MODEL, Encoder

    if not texts:
        return Collection(np.empty((0, 0), np.float32), [])
    recorded: Any = getattr(source, "model", None) or next(source.batches()).metadata
    name = model or recorded.get(MODEL)
    if name is None:
        raise InputError(
            f"{source.name}: it does not record its model, which text queries need; pass --model"
        )
    encoder = Encoder(str(name), query_length=recorded.get("query_length"))
    return encoder(list(texts), list(texts.values()), as_queries=True)


def _holds_texts(path: Path) -> bool:
    if path.is_dir():
        return any(path.glob("queries.jsonl*")) or any(path.glob("queries.tsv*"))
    return path.suffix.lower() in _TEXT_SUFFIXES


def _named(given: object, otherwise: str) -> str:
    return str(given) if isinstance(given, str | os.PathLike) else otherwise


def _require_ids(name: str, ids: np.ndarray, columns: Iterable[str]) -> None:
    """Default ids are numbers, which numeric labels would match without meaning them."""
    unused = [column for column in columns if _ID_NAME.fullmatch(column)]
    if unused and np.array_equal(ids, np.arange(len(ids))):
        raise InputError(
            f"{name}: it has no ids, but a column {unused[0]!r}; name that 'id' in Parquet or "
            "'ids' in NumPy files"
        )
