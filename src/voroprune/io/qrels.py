"""Relevance labels, from TREC and BEIR files or from what Python users hold."""

import csv
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Any, TypeAlias

from voroprune.errors import InputError
from voroprune.io.paths import as_path

Qrels: TypeAlias = str | os.PathLike[str] | Mapping[Any, Mapping[Any, int]] | Iterable[Any]
"""Qrels are a path, a {query: {document: grade}} dict, or (query, document, grade) rows."""

Labels: TypeAlias = dict[str, dict[str, int]]

_HEADINGS = (
    {"queryid", "qid", "query", "topic", "topicid"},
    {"corpusid", "docid", "documentid", "docno", "doc", "document", "pid", "passageid"},
    {"score", "relevance", "rel", "grade", "label", "judgment", "judgement"},
)
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?")
_FORMATS = "'query 0 document grade' (TREC) or 'query document grade' (BEIR)"


def read_qrels(qrels: Qrels) -> Labels:
    """Return the labels as {query: {document: grade}}, with every id as a string."""
    rows: Iterable[tuple[Any, ...]]
    if isinstance(qrels, str | os.PathLike):
        rows = _file_rows(as_path(qrels))
    elif isinstance(qrels, Mapping):
        rows = (("qrels", query, *label) for query in qrels for label in qrels[query].items())
    else:
        records = qrels.itertuples(index=False) if hasattr(qrels, "itertuples") else qrels
        rows = map(_python_row, records)
    labels: Labels = {}
    for place, query, document, text in rows:
        number = float(str(text).replace(",", ".")) if _NUMBER.fullmatch(str(text)) else math.nan
        if not number.is_integer() or abs(number) > 1000:
            raise InputError(f"{place}: the grade {text!r} is not a small whole number; correct it")
        grade = int(number)
        if labels.setdefault(str(query), {}).setdefault(str(document), grade) != grade:
            raise InputError(
                f"{place}: query {query!r} has two grades for document {document!r}; keep one"
            )
    if not labels:
        name = qrels if isinstance(qrels, str | os.PathLike) else "qrels"
        raise InputError(f"{name}: there are no labels in it; write each as {_FORMATS}")
    return labels


def _python_row(row: Any) -> tuple[Any, ...]:
    """Unpack a (query, document, grade) row, or a named one as ir-datasets has them."""
    if hasattr(row, "relevance") and hasattr(row, "doc_id") and hasattr(row, "query_id"):
        return "qrels", row.query_id, row.doc_id, row.relevance
    if isinstance(row, str) or not isinstance(row, Sized) or len(row) != 3:
        raise InputError(f"qrels: {row!r} is not a (query, document, grade) row; give those")
    return "qrels", *row  # type: ignore[misc]


def _file_rows(path: Path) -> Iterator[tuple[str, str, str, str]]:
    """Yield each label of a file as its place, its query, its document and its grade."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; unpack it, or save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None
    numbered = [(n, line) for n, line in enumerate(lines, 1) if line.strip(' \t,;|"')]
    numbered = [(n, line) for n, line in numbered if not line.lstrip().startswith("#")]
    start, separator, columns, has_header = _detect_layout(path, [line for _, line in numbered])
    first = _fields(numbered[start][1], separator)
    for i, (number, line) in enumerate(numbered):
        fields = _fields(line, separator)
        is_title = i < start and (has_header or _is_prose(line, separator))
        if is_title or (has_header and fields == first):
            continue
        if not max(columns) < len(fields) <= len(first) or not all(fields[c] for c in columns):
            raise InputError(
                f"{path}, line {number}: expected {len(first)} fields, as in {_FORMATS}"
            )
        yield f"{path}, line {number}", fields[columns[0]], fields[columns[1]], fields[columns[2]]


def _detect_layout(path: Path, lines: list[str]) -> tuple[int, str | None, list[int], bool]:
    """Detect the table's first line, separator and three columns, and whether it has a header."""
    candidates = [
        (start, separator, _fields(line, separator))
        for start, line in enumerate(lines[:5])
        for separator in ("\t", ";", ",", "|", None)
    ]
    for start, separator, fields in candidates:
        names = [re.sub(r"[\W_]", "", field.lower()) for field in fields]
        found = [[i for i, name in enumerate(names) if name in known] for known in _HEADINGS]
        others = [i for i, name in enumerate(names) if name and [i] not in found]
        # The one column left over is the grade, whatever it is called.
        if all(found[:2]) and not found[2] and len(others) == 1:
            found[2] = others
        if all(found):
            return start, separator, [places[0] for places in found], True
    # A title may look like a label, so the layout that most lines share wins.
    layouts = [
        (start, separator, len(fields))
        for start, separator, fields in candidates
        if len(fields) in (3, 4) and _NUMBER.fullmatch(fields[-1])
    ]
    if not layouts:
        raise InputError(f"{path}: no labels found; write each line as {_FORMATS}")
    votes = Counter(layout[1:] for layout in layouts)
    start, separator, size = max(layouts, key=lambda layout: votes[layout[1:]])
    if size == 4 and _is_indexed([_fields(line, separator) for line in lines[start:]]):
        raise InputError(f"{path}: its first column counts the rows; save it without the index")
    return start, separator, [0, size - 2, size - 1], False


def _is_indexed(rows: list[list[str]]) -> bool:
    """Return whether four columns are row numbers and BEIR's three, rather than TREC's four."""
    rows = [row for row in rows if len(row) == 4]
    is_counted = [row[0] for row in rows] == [str(number) for number in range(len(rows))]
    return is_counted and len({row[1] for row in rows}) > 1


def _is_prose(line: str, separator: str | None) -> bool:
    """Return whether a line above the labels is a title or a header, rather than a broken label."""
    words = _fields(line, separator)
    return len(words) == 1 or not any(char.isdigit() for char in "".join(words[:2]))


def _fields(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    fields = [field.strip() for field in next(csv.reader([line], delimiter=separator))]
    while fields and not fields[-1]:
        fields.pop()
    return fields
