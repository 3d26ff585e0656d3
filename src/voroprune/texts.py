"""Text files as people save them: texts with ids, and lists of ids, words or tokens."""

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


def _lines(path: Path, keeps_blanks: bool = False) -> Iterator[Line]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if keeps_blanks or line.strip():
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


def read_ids(path: Path) -> list[str]:
    """One id for each document, in order: a line each, the ids of a file of texts, or JSON."""
    path = text_file(path, as_queries=False)
    if path.suffix.lower() == ".json":
        return _json_ids(path)
    head = [line for _, line in islice(_lines(path), 5)]
    if any("\t" in line.strip() or line.lstrip().startswith("{") for line in head):
        return [id_ for id_, _ in read_texts(path)]
    ids = [_unquoted(line.strip().strip(",;")) for _, line in _lines(path)]
    ids = [id_ for id_ in ids if id_]
    heading = next((i for i, id_ in enumerate(ids[:5]) if _key(id_) in (*_IDS, "ids")), -1)
    return ids[heading + 1 :]


def read_words(path: Path) -> list[str]:
    """Words in lower case, apart by lines, spaces, commas or semicolons. `#` starts a comment."""
    text = " ".join(line.partition("#")[0] for _, line in _lines(path)).lower()
    words = {word.strip("\"'[]") for word in re.split(r"[\s,;]+", text)} - {""}
    if not words:
        raise InputError(f"{path}: there are no words in it; write one on each line")
    return sorted(words)


def read_token_texts(path: Path) -> dict[int, str]:
    """A tokenizer's vocabulary, from its vocab.txt or tokenizer.json, or the folder of those."""
    if path.is_dir():
        path /= "tokenizer.json" if (path / "tokenizer.json").exists() else "vocab.txt"
    lines = [line for _, line in _lines(path, keeps_blanks=True)]
    if path.suffix.lower() != ".json":
        return dict(enumerate(lines))
    try:
        tokenizer = json.loads("\n".join(lines))
        known = tokenizer["model"]["vocab"]
        is_list = isinstance(known, list)  # of (token, score), in a Unigram model
        pairs = [(entry[0], i) for i, entry in enumerate(known)] if is_list else list(known.items())
        pairs += [(token["content"], token["id"]) for token in tokenizer.get("added_tokens", [])]
        return {int(number): str(text) for text, number in pairs}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path}: it has no vocabulary; give a tokenizer.json") from None


def _json_ids(path: Path) -> list[str]:
    try:
        ids = json.loads("\n".join(line for _, line in _lines(path)))
        ids = [ids[str(number)] for number in range(len(ids))] if isinstance(ids, dict) else ids
    except (json.JSONDecodeError, KeyError):
        ids = None
    if not isinstance(ids, list) or not all(type(id_) in (str, int) for id_ in ids):
        raise InputError(f"{path}: expected a list of ids, or a map from 0, 1, 2 and so on to ids")
    return [str(id_) for id_ in ids]
