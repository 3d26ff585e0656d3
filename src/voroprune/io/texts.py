"""Text files as people save them: texts with ids, and lists of words or tokens."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from voroprune.errors import InputError

_DOCUMENT_IDS = ("docid", "documentid", "pid", "passageid", "corpusid", "docno")
_QUERY_IDS = ("qid", "queryid", "topicid")
_IDS = ("_id", "id", *_DOCUMENT_IDS, *_QUERY_IDS)
_DOCUMENT_TEXTS = ("contents", "content", "passage", "body", "abstract")
_QUERY_TEXTS = ("query", "querytext", "question")
_TEXTS = ("text", *_DOCUMENT_TEXTS, *_QUERY_TEXTS)

Line = tuple[str, str]
"""A line is held as its place, for messages, and its text."""


def text_file(path: Path, as_queries: bool) -> Path:
    """Return `path`, or for a BEIR folder the path of its corpus or its queries."""
    if not path.is_dir():
        return path
    stem = "queries" if as_queries else "corpus"
    for ending in (".jsonl", ".jsonl.gz", ".tsv", ".tsv.gz"):
        if (path / (stem + ending)).is_file():
            return path / (stem + ending)
    raise InputError(f"{path}: the folder has no {stem}.jsonl; give the file of texts itself")


def read_texts(
    path: Path, as_queries: bool = False, may_repeat: bool = False
) -> Iterator[tuple[str, str]]:
    """Yield each id with its text, from JSONL or TSV. A title is put before the text, as in BEIR.

    :param may_repeat: allow several texts to have one id, as the passages of a document do.
    """
    lines = read_lines(path)
    head = list(islice(lines, 5))
    if not head:
        raise InputError(f"{path}: there are no texts in it; check the file")
    is_json = head[0][1].lstrip().startswith(("{", "["))
    # A record may hold both a query and a document.
    id_keys = ("_id", "id", *_QUERY_IDS, *_IDS) if as_queries else _IDS
    text_keys = (*_QUERY_TEXTS, *_TEXTS) if as_queries else _TEXTS
    seen: set[str] = set()
    for place, record in (
        _json_records(chain(head, lines)) if is_json else _tsv_records(head, lines)
    ):
        id_ = next((record[key] for key in id_keys if key in record), None)
        text = next((record[key] for key in text_keys if key in record), None)
        if type(id_) not in (str, int) or not str(id_).strip() or not isinstance(text, str):
            raise InputError(f"{place}: expected an '_id' or 'id', and a 'text'; correct the line")
        id_ = str(id_).strip()
        if id_ in seen:
            raise InputError(f"{place}: the id {id_!r} occurs again; give each text its own id")
        if not may_repeat:
            seen.add(id_)
        title = record.get("title") or ""
        # Pandas writes a missing title as NaN, which is not equal to itself.
        yield id_, f"{title if title == title else ''} {text}".strip()


def read_lines(path: Path, keeps_blanks: bool = False) -> Iterator[Line]:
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
        yield place, {_normalise_heading(name): value for name, value in record.items()}


def _tsv_records(head: list[Line], rest: Iterable[Line]) -> Iterator[tuple[str, dict[str, object]]]:
    """Yield TSV records. Without a header, the columns are id, text and perhaps title."""
    names, heading = ["id", "text", "title"], None
    for i, (_, line) in enumerate(head):
        keys = [_normalise_heading(cell) for cell in line.split("\t")]
        if set(keys) & set(_IDS) and set(keys) & set(_TEXTS):
            names, heading, head = keys, line, head[i:]
            break
    else:
        head = _without_title(head)
    for place, line in chain(head, rest):
        if line == heading:
            continue
        cells = line.split("\t")
        is_uneven = len(cells) < (len(names) if heading and names[-1] else 2)
        is_cut = any(_opens_quote(cell) for cell in cells[:-1]) and _opens_quote(cells[-1][::-1])
        if is_uneven or is_cut or any(cell.strip() for cell in cells[len(names) :]):
            raise InputError(
                f"{place}: expected an id, a tab and a text, on one line and with no tab in the "
                "text; save the file as TSV or JSONL"
            )
        yield place, dict(zip(names, map(unquoted, cells), strict=False))


def _without_title(head: list[Line]) -> list[Line]:
    """Check the first lines of a table that has no known header, and drop a title above them."""
    rows = [[cell.strip() for cell in line.split("\t")] for _, line in head]
    if len(rows[0]) > 1 and _normalise_heading(rows[0][0]) in _IDS:
        raise InputError(f"{head[0][0]}: none of these headings is 'text'; name that column so")
    if len(rows) > 1 and all(len(row) > 1 and not any(row[1:]) for row in rows):
        raise InputError(f"{head[0][0]}: the second column is empty; put the texts there")
    is_title = len(rows) > 1 and len(rows[0]) > 1 and " " in rows[0][0] and not any(rows[0][1:])
    return head[is_title:]


def names_ids(heading: str) -> bool:
    return _normalise_heading(heading) in (*_IDS, "ids")


def names_texts(heading: str) -> bool:
    return _normalise_heading(heading) in _TEXTS


def _opens_quote(cell: str) -> bool:
    return cell.startswith('"') and cell.count('"') % 2 == 1


def _normalise_heading(name: str) -> str:
    return name if name == "_id" else re.sub(r"[\W_]", "", name.lower())


def unquoted(cell: str) -> str:
    """Undo a spreadsheet's quoting, but leave the bare quotes of files such as MS MARCO's."""
    is_quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    if is_quoted and '"' not in cell[1:-1].replace('""', ""):
        return cell[1:-1].replace('""', '"')
    return cell


def read_words(path: Path) -> list[str]:
    """Read words in lower case, split at spaces, commas or lines. `#` or `|` starts a comment."""
    text = " ".join(re.split("[#|]", line)[0] for _, line in read_lines(path)).lower()
    words = {word.strip("\"'[](){}") for word in re.split(r"[\s,;]+", text)} - {""}
    if not words:
        raise InputError(f"{path}: there are no words in it; write one on each line")
    return sorted(words)


def read_token_texts(path: Path) -> dict[int, str]:
    """Read each token id's text from a vocab.txt, a tokenizer.json, or a folder that has one."""
    if path.is_dir():
        path /= "tokenizer.json" if (path / "tokenizer.json").exists() else "vocab.txt"
    lines = [line for _, line in read_lines(path, keeps_blanks=True)]
    if path.suffix.lower() != ".json":
        return dict(enumerate(lines))
    try:
        tokenizer = json.loads("\n".join(lines))
        vocab = tokenizer["model"]["vocab"]
        is_list = isinstance(vocab, list)  # A Unigram model lists (token, score) pairs.
        pairs = [(entry[0], i) for i, entry in enumerate(vocab)] if is_list else list(vocab.items())
        pairs += [(token["content"], token["id"]) for token in tokenizer.get("added_tokens", [])]
        return {int(token_id): str(text) for text, token_id in pairs}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path}: it has no vocabulary; give a tokenizer.json") from None
