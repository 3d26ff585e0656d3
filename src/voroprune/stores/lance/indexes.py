"""Works out how to build a LanceDB table's indexes again."""

import inspect
from typing import Any, NamedTuple

import lancedb

from voroprune.errors import InputError

_OPTION_NAMES = {
    "min_ngram_length": "ngram_min_length",
    "max_ngram_length": "ngram_max_length",
    "max_connections": "m",
    "construction_ef": "ef_construction",
}
_HINTS = {"lance.ivf.max_iters": "max_iterations", "lance.ivf.sample_rate": "sample_rate"}
_ELEMENTS_VERSION = 3
"""From this version on, a text index can take each element of a list as a document."""


class Index(NamedTuple):
    """What `create_index` needs to build one index."""

    name: str
    column: str
    config: Any


def indexes_of(table: Any) -> list[Index]:
    """Describe each index. Its partitions will suit the new table, unless the source sizes them."""
    return [Index(i.name, i.columns[0], _config(table, i)) for i in table.list_indices()]


def _config(table: Any, index: Any) -> Any:
    kind = getattr(lancedb.index, index.index_type, None)
    if index.index_type == "BloomFilter":
        return lancedb.index.ScalarPlugin("bloomfilter")
    if kind is None:
        raise InputError(f"its index {index.name!r} cannot be made again; drop that index first")
    details = dict(index.index_details or {})
    for group in ("compression", "hnsw", "runtime_hints"):
        details |= details.get(group) or {}
    options = {_OPTION_NAMES.get(name, name): value for name, value in details.items()}
    options |= {option: int(details[hint]) for hint, option in _HINTS.items() if hint in details}
    options["distance_type"] = str(details.get("metric_type")).lower()
    if kind is lancedb.index.FTS and _indexes_list_elements(table, index):
        options["document_granularity"] = "list_element"
    known = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in options.items() if name in known})


def _indexes_list_elements(table: Any, index: Any) -> bool:
    """Test whether a text index is of list elements, which only planning such a query reveals."""
    query = lancedb.query.MatchQuery("a", index.columns[0], document_granularity="list_element")
    try:
        table.search(query).explain_plan()
    except (RuntimeError, ValueError):
        return False
    return index.index_version >= _ELEMENTS_VERSION
