"""Reads what relevance labels call each document, from a list of ids or a map of numbers to ids."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from voroprune.errors import InputError
from voroprune.io.texts import (
    Line,
    names_ids,
    names_texts,
    read_lines,
    read_texts,
    text_file,
    unquoted,
)

_HEAD_LINES = 5  # A heading may stand in any of this many first lines.
_SNIFF_LINES = 1000  # This many lines tell a map from a file of texts, which may be huge.
# A document's number may also be written as a spreadsheet would, such as 12.0 or 1.2E+01.
_NUMBER = re.compile(r"[0-9]{1,18}(\.0*)?|[0-9](\.[0-9]+)?[eE]\+0?[0-9]")

Pair = tuple[str, str, str]
"""A pair holds its place in the input, for messages, and then the two columns of a map."""


class Numbered(list[str]):
    """The ids of a map, in the order of their numbers, which count from `first`."""

    first = 0


def read_ids(path: Path) -> list[str]:
    """Read one id for each document, in order, from a list, a map or a file of texts."""
    path = text_file(path, as_queries=False)
    if path.suffix.lower() == ".json":
        return _json_ids(path)
    head = list(islice(read_lines(path), _SNIFF_LINES))
    if any(line.lstrip().startswith("{") for _, line in head[:_HEAD_LINES]):
        return _text_ids(path)
    if any("\t" in line.strip() for _, line in head):
        return _table_ids(path, head, "\t") or _text_ids(path)
    for separator in ",; ":
        with suppress(InputError):  # An id may itself contain this separator.
            is_map = re.match(rf'"?[0-9]+"?{separator}', head[-1][1]) if head else None
            if is_map and (mapped := _table_ids(path, head, separator)):
                return mapped
    ids = [unquoted(line.strip().strip(",;")) for _, line in read_lines(path)]
    ids = [id_ for id_ in ids if id_]
    heading = next((i for i, id_ in enumerate(ids[:_HEAD_LINES]) if names_ids(id_)), -1)
    return ids[heading + 1 :]


def ids_of(ids: Iterable[Any]) -> list[str]:
    """Return one id for each document, in order, from a list or a dict of numbers to ids."""
    if isinstance(ids, Mapping):
        return _map_ids([(f"ids[{key!r}]", str(key), str(ids[key])) for key in ids])
    held = ids.tolist() if hasattr(ids, "tolist") else ids
    return [id_.decode(errors="replace") if isinstance(id_, bytes) else str(id_) for id_ in held]


def _text_ids(path: Path) -> list[str]:
    return [id_ for id_, _ in read_texts(path, may_repeat=True)]


def _json_ids(path: Path) -> list[str]:
    try:
        # Objects are parsed as pairs, so that a key that occurs twice is not lost.
        ids = json.loads("\n".join(line for _, line in read_lines(path)), object_pairs_hook=tuple)
    except (json.JSONDecodeError, RecursionError):
        ids = None
    if isinstance(ids, tuple) and ids and all(type(id_) in (str, int) for _, id_ in ids):
        return _map_ids([(f"{path}, key {key!r}", key, str(id_)) for key, id_ in ids])
    if not isinstance(ids, list) or not all(type(id_) in (str, int) for id_ in ids):
        raise InputError(f"{path}: expected a list of ids, or a map from 0, 1, 2 and so on to ids")
    return ids_of(ids)


def _table_ids(path: Path, head: list[Line], separator: str) -> Numbered | None:
    """Read a table as a map, or return None unless most lines pair a number with one word."""
    rows = [_cells(line, separator) for _, line in head]
    is_headed = any(
        any(map(names_ids, row)) and any(map(names_texts, row)) for row in rows[:_HEAD_LINES]
    )
    pairs = [row[:2] for row in rows if len(row) > 1]
    is_pair = [any(map(_NUMBER.fullmatch, pair)) and " " not in pair[1] for pair in pairs]
    if is_headed or not pairs or 2 * sum(is_pair) < len(pairs):
        return None
    # Above the first number stand a title and headings. A heading may be repeated further down.
    start = next(
        (i for i, row in enumerate(rows[:_HEAD_LINES]) if any(map(_NUMBER.fullmatch, row))), 0
    )
    entries = []
    for place, line in islice(read_lines(path), start, None):
        if (cells := _cells(line, separator)) in rows[:start]:
            continue
        if len(cells) < 2 or not all(cells[:2]):
            raise InputError(f"{place}: expected a number, a tab and an id; correct the line")
        entries.append((place, cells[0], cells[1]))
    return _map_ids(entries)


def _cells(line: str, separator: str) -> list[str]:
    return [unquoted(cell.strip()) for cell in line.rstrip().split(separator)]


def _map_ids(pairs: Sequence[Pair]) -> Numbered:
    """Return a map's ids. Its numbers are in the first column, or failing that in the second."""
    swapped = [(place, second, first) for place, first, second in pairs]
    try:
        return _sort_by_number(pairs)
    except InputError as error:
        try:
            return _sort_by_number(swapped)
        except InputError as other:
            is_swapped = not any(_NUMBER.fullmatch(first) for _, first, _ in pairs)
            raise (other if is_swapped else error) from None


def _sort_by_number(pairs: Sequence[Pair]) -> Numbered:
    """Sort the ids by their numbers, which must count from 0 or 1 without gaps."""
    for place, number, _ in pairs:
        if not _NUMBER.fullmatch(number):
            raise InputError(f"{place}: {number!r} is not a document's number; correct it")
    numbers = np.array([int(Decimal(number)) for _, number, _ in pairs], np.int64)
    order = np.argsort(numbers, kind="stable").tolist()
    ids = Numbered(pairs[row][2] for row in order)
    ids.first = int(numbers.all())
    for expected, row in enumerate(order, ids.first):
        if (number := numbers[row]) != expected:
            fault = "occurs again" if number < expected else f"has no {expected} before it"
            raise InputError(
                f"{pairs[row][0]}: the number {number} {fault}; number the documents from 0 or "
                "from 1, in the order of the index"
            )
    return ids
