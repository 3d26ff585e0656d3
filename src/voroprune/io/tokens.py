"""What token ids stand for: their text, their kind and how rare they are."""

import json
import re
from collections.abc import Collection as Container
from collections.abc import Mapping

import numpy as np

from voroprune.core.collection import Collection
from voroprune.errors import InputError
from voroprune.io.paths import PathLike, as_path
from voroprune.io.texts import read_token_texts

VOCABULARY = "vocabulary"
"""This metadata holds each token id's text, as an array or as a JSON list or object."""

KINDS = ("special", "punctuation", "stopword", "number", "word", "word piece")

STOPWORDS = frozenset(
    """a about above across after again against all along also although am among an and another any
    are around as at be because been before being below between both but by can could did do does
    doing done down during each either else even ever few for from further had has have having he
    her here hers herself him himself his how however i if in into is it its itself just may me
    might more most much must my myself neither no nor not now of off on once only onto or other our
    ours ourselves out over own per s same shall she should since so some such t than that the their
    theirs them themselves then there therefore these they this those though through thus to too
    toward under until up upon us very via was we were what when where whether which while who whom
    whose why will with within without would yet you your yours yourself yourselves""".split()  # noqa: SIM905
)

_WORD_STARTS = ("\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}", "\N{LOWER ONE EIGHTH BLOCK}")


def vocabulary_of(docs: Collection, given: PathLike | None = None) -> dict[int, str] | None:
    """Return each token id's text, spelt as in WordPiece, where `##` marks a continued word."""
    if given is not None:
        texts = read_token_texts(as_path(given, "vocabulary"))
    elif VOCABULARY in docs.metadata:
        try:
            held = docs.metadata[VOCABULARY]
            found = json.loads(str(held)) if held.ndim == 0 else held.tolist()
            pairs = found.items() if isinstance(found, dict) else enumerate(found)
            texts = {int(token_id): str(text) for token_id, text in pairs}
        except (ValueError, TypeError):
            raise InputError(f"the array {VOCABULARY!r} is no list of tokens; remove it") from None
    else:
        return None
    # BPE and SentencePiece mark the start of a word instead, and do so on many of their tokens.
    if sum(text.startswith(_WORD_STARTS) for text in texts.values()) * 10 < len(texts):
        return texts
    return {token_id: _as_word_piece(text) for token_id, text in texts.items()}


def token_ids_of(docs: Collection) -> np.ndarray | None:
    ids = docs.token_data.get("token_ids")
    return ids if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iu" else None


def texts_of(docs: Collection, vocabulary: Mapping[int, str] | None) -> list[str] | None:
    """Return the text of each token, from a `tokens` array or else from its id."""
    if (texts := docs.token_data.get("tokens")) is not None:
        return [str(text) for text in texts.tolist()]
    if vocabulary is None or (ids := token_ids_of(docs)) is None:
        return None
    return [vocabulary.get(id_, f"[{id_}]") for id_ in ids.tolist()]


def kind_of(text: str, stopwords: Container[str] = STOPWORDS) -> str:
    if _is_special(text):
        return "special"
    if not any(char.isalnum() for char in text):
        return "punctuation"
    if text.removeprefix("##").isdigit():
        return "number"
    if text.startswith("##"):
        return "word piece"
    return "stopword" if text.lower() in stopwords else "word"


def stopword_ids(vocabulary: Mapping[int, str], stopwords: Container[str]) -> np.ndarray:
    return np.array(
        [key for key, text in vocabulary.items() if text.lower() in stopwords], np.int64
    )


def frequencies_in(docs: Collection) -> np.ndarray:
    """Return a (2, ids) table of the sorted token ids and the number of documents with each."""
    ids, places = np.unique(docs.token_data["token_ids"], return_inverse=True)
    pairs = np.unique(docs.owners() * len(ids) + places)
    return np.stack([ids.astype(np.int64), np.bincount(pairs % max(1, len(ids)), None, len(ids))])


def merged_frequencies(*tables: np.ndarray) -> np.ndarray:
    """Add up tables from `frequencies_in`."""
    all_ids, counts = np.concatenate(tables, axis=1)
    ids, places = np.unique(all_ids, return_inverse=True)
    return np.stack([ids, np.bincount(places, counts, len(ids)).astype(np.int64)])


def frequency_of(token_ids: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Look up how many documents have each of these token ids."""
    ids, counts = np.pad(frequencies, [(0, 0), (0, 1)])
    places = np.searchsorted(ids[:-1], token_ids)
    return np.where(ids[places] == token_ids, counts[places], 0)


def _is_special(text: str) -> bool:
    return bool(re.fullmatch(r"\[\w+\] ?|<\S+>", text))


def _as_word_piece(text: str) -> str:
    if text.startswith(_WORD_STARTS):
        return text[1:] or text
    return text if _is_special(text) or not text[:1].islower() else f"##{text}"
