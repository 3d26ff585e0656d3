"""Queries and relevance labels as index owners hold them: vectors or texts, with their own ids."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.core.collection import Collection, Source
from voroprune.core.models import recorded_model, require_same_model
from voroprune.core.strings import as_text
from voroprune.documents.inputs import Documents
from voroprune.errors import InputError
from voroprune.evaluation.catalog import Catalog, are_consecutive
from voroprune.evaluation.search import Hits, place_of, read_queries, require_width
from voroprune.io.id_maps import Numbered, ids_of, read_ids
from voroprune.io.paths import PathLike, as_path, is_url
from voroprune.io.qrels import Labels, Qrels, read_qrels
from voroprune.io.texts import read_texts, text_file
from voroprune.stores.base import DOCUMENT_ID

_ID_NAME = re.compile(r"(doc|document|corpus|passage|query|p|q)?[_-]?(ids?|no)", re.IGNORECASE)
_TEXT_SUFFIXES = (".jsonl", ".json", ".tsv", ".csv", ".txt", ".gz")
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_SELF_DEPTH, _SELF_CHANCE = 3, 0.001


@dataclass(frozen=True)
class QuerySet:
    """Queries as vectors, with their relevance labels.

    :param labels: the labels of those queries that have any.
    :param names: what the labels call each document, if not by its id.
    :param places: what error messages call the labels and the names.
    :param has_ids: false if the queries are only numbered in order.
    """

    queries: Collection
    labels: Labels
    names: list[str] | None = None
    places: tuple[str, str] = ("qrels", "ids")
    has_ids: bool = True

    @staticmethod
    def read(
        queries: Documents,
        qrels: Qrels | None,
        source: Source,
        model: str | None = None,
        ids: PathLike | Sequence[Any] | None = None,
    ) -> "QuerySet":
        """Read queries and labels. Texts are encoded, by default with `source`'s model."""
        place = place_of(queries, "queries")
        if ids is not None and qrels is None:
            raise InputError("ids names documents for relevance labels; give qrels, or drop it")
        names = None
        if ids is not None:
            names = read_ids(as_path(ids)) if isinstance(ids, str | os.PathLike) else ids_of(ids)
        labels = {} if qrels is None else read_qrels(qrels)
        if (texts := query_texts(queries)) is not None:
            judged = labels_of(list(texts), labels, place_of(qrels, "qrels")) if labels else texts
            vectors = encoded({id_: texts[id_] for id_ in judged}, source, model)
        elif model is not None:
            raise InputError("model encodes text queries, and these are vectors; drop it")
        else:
            vectors = read_queries(queries, source)
        if not len(vectors):
            raise InputError(f"{place}: there are no queries; give at least one")
        if not vectors.lengths.all():
            empty = vectors.ids.item(np.argmin(vectors.lengths))
            raise InputError(f"{place}: query {empty!r} is empty; leave it out")
        if qrels is not None:
            labels = labels_of(as_text(vectors.ids).tolist(), labels, place_of(qrels, "qrels"))
            _require_ids(place, vectors.ids, vectors.columns)
        places = place_of(qrels, "qrels"), place_of(ids, "ids")
        has_ids = not (isinstance(queries, list | tuple) or are_consecutive(vectors.ids))
        return QuerySet(vectors, labels, names, places, has_ids)

    def fewer(self, most: int) -> "QuerySet":
        """Keep a fixed random choice of at most `most` queries, preferring the judged ones."""
        ids = as_text(self.queries.ids)
        shuffled = np.random.default_rng(0).permutation(len(ids))
        is_unjudged = [id_ not in self.labels for id_ in ids[shuffled].tolist()]
        return self.only(np.sort(shuffled[np.argsort(is_unjudged, kind="stable")][:most]))

    def only(self, chosen: np.ndarray) -> "QuerySet":
        """Keep the queries at these indices, with their labels."""
        ids = as_text(self.queries.ids[chosen]).tolist()
        labels = {id_: self.labels[id_] for id_ in ids if id_ in self.labels}
        return replace(self, queries=self.queries.take(chosen), labels=labels)

    def naming(self, catalog: Catalog, name: str) -> Catalog:
        """Return the catalog of the collection `name`, with what the labels call its documents."""
        if not catalog.lengths.any():
            raise InputError(f"{name}: there are no vectors to search")
        if self.names is None:
            if self.labels and catalog.names is None:
                _require_ids(name, catalog.ids, catalog.columns)
            return catalog
        if len(self.names) != len(catalog.ids):
            raise InputError(
                f"{self.places[1]}: it has {len(self.names):,} ids for {len(catalog.ids):,} "
                "documents; give one for each, in the order of the index"
            )
        names = as_text(np.array(self.names, object))
        # Documents that carry the map's numbers as their ids may be stored in any order.
        if isinstance(self.names, Numbered) and are_consecutive(catalog.ids, self.names.first):
            names = names[catalog.ids - self.names.first]
        return replace(catalog, names=names)

    def unmatched(self, catalog: Catalog, source: Source) -> list[str]:
        """Return a note on judged documents that are missing, or raise if the ids do not match."""
        ids = as_text(catalog.ids) if catalog.names is None else catalog.names
        judged = {document for grades in self.labels.values() for document in grades}
        missing = sorted(judged.difference(ids)) if judged else []
        # An index's pids are numbers, which some numeric ids would match by chance.
        are_pids = DOCUMENT_ID in getattr(source, "own_data", ()) and catalog.ids.dtype.kind == "i"
        are_pids &= catalog.names is None
        if missing and len(missing) >= len(judged) * (0.5 if are_pids else 1):
            raise InputError(
                f"{self.places[0]}: {'few' if len(missing) < len(judged) else 'none'} of its "
                f"document ids, such as {missing[:3]}, is among the collection's, such as "
                f"{ids[:3].tolist()}; give the documents the ids of the labels, or pass --ids"
            )
        note = f"{len(missing):,} of {len(judged):,} judged documents are not in the collection"
        return [f"{note}, such as {missing[0]!r}."] if missing else []

    def selves(self, full: Hits) -> frozenset[str]:
        """Return the judged queries that are also documents, but not their own answers.

        Queries and documents are often numbered separately. So a shared numeric id counts only if
        most such queries rank that document near the top, and more of them than chance would
        explain.
        """
        suspects = {query for query, grades in self.labels.items() if grades.get(query, 0) <= 0}
        if not suspects or not self.has_ids:
            return frozenset()
        from scipy.special import bdtrc

        names = as_text(full.ids) if full.names is None else full.names
        shared = suspects.intersection(names)
        numeric_ids = set(filter(str.isdecimal, shared))
        found = sum(
            query in numeric_ids and query in full.named(row, _SELF_DEPTH)
            for row, query in enumerate(map(str, self.queries.ids.tolist()))
        )
        if 2 * found > len(numeric_ids):
            chance = min(1, _SELF_DEPTH / len(np.unique(names)))
            if bdtrc(found - 1, len(numeric_ids), chance) < _SELF_CHANCE:
                return frozenset(shared)
        return frozenset(shared - numeric_ids)


def labels_of(query_ids: list[str], labels: Labels, place: str = "qrels") -> Labels:
    """Return the labels of these queries, and raise if none of them has any."""
    judged = {query: labels[query] for query in query_ids if query in labels}
    if not judged:
        raise InputError(
            f"{place}: none of its query ids, such as {list(labels)[:3]}, is among the queries', "
            f"such as {query_ids[:3]}; give the queries the ids of the labels"
        )
    return judged


def query_texts(queries: Documents) -> dict[str, str] | None:
    """Return each query's text by id, or None if the queries are vectors."""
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
    """Encode text queries with `model`, or else with the model that `source` records."""
    from voroprune.encoding.encoder import Encoder

    if not texts:
        return Collection(np.empty((0, 0), np.float32), [])
    recorded = recorded_model(source)
    name = model or recorded
    if name is None:
        raise InputError(
            f"{source.name}: it does not record its model, which text queries need; pass --model"
        )
    # A path may hold any model under any name, so only two names on the hub can disagree.
    if all(_HUB_NAME.fullmatch(n) and not Path(n).exists() for n in (str(name), recorded or "")):
        require_same_model(recorded, str(name), "--model", "the queries")
    head = next(source.batches())
    settings: Any = getattr(source, "model", None) or head.metadata
    encoder = Encoder(str(name), query_length=settings.get("query_length"))
    vectors = encoder(list(texts), list(texts.values()), as_queries=True)
    require_width(source.name, head, vectors)
    return vectors


def _holds_texts(path: Path) -> bool:
    if path.is_dir():
        return any(path.glob("queries.jsonl*")) or any(path.glob("queries.tsv*"))
    return path.suffix.lower() in _TEXT_SUFFIXES


def _require_ids(name: str, ids: np.ndarray, columns: Iterable[str]) -> None:
    """Refuse default ids beside a column that looks like ids, as labels could match by accident."""
    unused = [column for column in columns if _ID_NAME.fullmatch(column)]
    if unused and np.array_equal(ids, np.arange(len(ids))):
        raise InputError(
            f"{name}: it has no ids, but a column {unused[0]!r}; name that 'id' in Parquet or "
            "'ids' in NumPy files"
        )
