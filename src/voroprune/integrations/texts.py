"""Texts with ids, from JSONL, TSV or a BEIR folder."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from voroprune.errors import InputError

_IDS = ("id", "docid", "pid", "qid", "queryid", "corpusid", "docno")
_TEXTS = ("text", "contents", "content", "passage", "body", "query", "question")

Line = tuple[str, str]
"""Where a line is, for messages, and what it says."""


def text_file(path: Path, as_queries: bool) -> Path:
    """`path`, or if that is a BEIR folder, its corpus or its queries."""
    if not path.is_dir():
        return path
    stem = "queries" if as_queries else "corpus"
    for ending in (".jsonl", ".jsonl.gz", ".tsv", ".tsv.gz"):
        if (path / (stem + ending)).is_file():
            return path / (stem + ending)
    raise InputError(f"{path}: the folder has no {stem}.jsonl; give the file of texts itself")


def read_texts(path: Path) -> Iterator[tuple[str, str]]:
    """Each id with its text. A title comes first in the text, as BEIR has it."""
    lines = _lines(path)
    head = list(islice(lines, 5))
    if not head:
        raise InputError(f"{path}: there are no texts in it; check the file")
    is_json = head[0][1].lstrip().startswith(("{", "["))
    seen: set[str] = set()
    for place, record in _json_records(chain(head, lines)) if is_json else _rows(head, lines):
        id_ = next((record[key] for key in _IDS if key in record), None)
        text = next((record[key] for key in _TEXTS if key in record), None)
        if type(id_) not in (str, int) or not str(id_).strip() or not isinstance(text, str):
            raise InputError(f"{place}: expected an '_id' or 'id', and a 'text'; correct the line")
        id_ = str(id_).strip()
        if id_ in seen:
            raise InputError(f"{place}: the id {id_!r} occurs again; give each text its own id")
        seen.add(id_)
        yield id_, f"{record.get('title') or ''} {text}".strip()


def _lines(path: Path) -> Iterator[Line]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield f"{path}, line {number}", line.rstrip("\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8; save it so, or end its name in .gz") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: {reason}; check the path and the file") from None


def _json_records(lines: Iterable[Line]) -> Iterator[tuple[str, dict[str, object]]]:
    for place, line in lines:
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{place}: not a JSON object; write one whole object on each line")
        yield place, {_key(name): value for name, value in record.items()}


def _rows(head: list[Line], rest: Iterable[Line]) -> Iterator[tuple[str, dict[str, object]]]:
    """Without a header, the columns are ColBERT's: id, text and perhaps a title."""
    names, heading = ["id", "text", "title"], None
    for i, (_, line) in enumerate(head):
        keys = [_key(cell) for cell in line.split("\t")]
        if set(keys) & set(_IDS) and set(keys) & set(_TEXTS):
            names, heading, head = keys, line, head[i:]
            break
    for place, line in chain(head, rest):
        if line == heading:
            continue
        cells = line.split("\t")
        if len(cells) < 2 or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{place}: expected an id, a tab and a text, on one line and with no tab in the "
                "text; save the file as TSV or JSONL"
            )
        yield place, dict(zip(names, map(_unquoted, cells), strict=False))


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _unquoted(cell: str) -> str:
    """Undo a spreadsheet's quoting, but leave the bare quotes of files such as MS MARCO's."""
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    if is_quoted and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"')
    return cell
