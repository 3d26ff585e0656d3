"""Rebuild the demo's sample from the running Python's standard library. Needs the extra `encode`.

python scripts/make_demo_sample.py
"""

import ast
import json
import platform
import random
import sysconfig
from pathlib import Path

import numpy as np

from voroprune.encoding.encoder import DEFAULT_MODEL, Encoder
from voroprune.io.tokens import VOCABULARY, vocabulary_of

FOLDER = Path(__file__).parents[1] / "src/voroprune/demo"
LIBRARY = Path(sysconfig.get_path("stdlib"))
DOCUMENTS, QUERIES = 440, 160


def docstrings() -> dict[str, tuple[str, str]]:
    """The first line and the rest of each public docstring that is prose of a passage's length."""
    found, seen = {}, set()
    for file in sorted(LIBRARY.glob("[a-z]*.py")):
        source = file.read_text("utf-8")
        if "copyright" in source.lower():  # such a module has terms of its own
            continue
        for node in ast.walk(ast.parse(source)):
            if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name.startswith("_"):
                continue
            parts = (ast.get_docstring(node) or "").partition("\n\n")
            summary, _, body = (" ".join(part.split()) for part in parts)
            is_passage = 22 <= len(body.split()) <= 130 and ">>>" not in body
            if is_passage and 4 <= len(summary.split()) <= 16 and not {summary, body} & seen:
                seen |= {summary, body}
                found.setdefault(f"{file.stem}.{node.name}", (summary, body))
    return found


def main() -> None:
    texts = docstrings()
    names = random.Random(0).sample(sorted(texts), min(DOCUMENTS, len(texts)))
    asked = sorted(names[:QUERIES])
    names.sort()
    encoder = Encoder()
    arrays = {}
    for part, collection in (
        ("corpus", encoder(names, [texts[name][1] for name in names])),
        ("queries", encoder(asked, [texts[name][0] for name in asked], as_queries=True)),
    ):
        # A unit vector needs no scale stored with it, so each row uses all eight bits.
        vectors = collection.vectors.astype(np.float32)
        vectors *= 127 / np.abs(vectors).max(axis=1, keepdims=True)
        arrays |= {
            f"{part}_vectors": vectors.round().astype(np.int8),
            f"{part}_lengths": collection.lengths,
            f"{part}_ids": collection.ids,
            f"{part}_token_ids": collection.token_data["token_ids"],
        }
    texts_by_id = vocabulary_of(collection)
    used = np.union1d(arrays["corpus_token_ids"], arrays["queries_token_ids"]).tolist()
    arrays[VOCABULARY] = np.array(json.dumps({id_: texts_by_id[id_] for id_ in used}))
    np.savez_compressed(FOLDER / "sample.npz", **arrays)
    write_notice()


def write_notice() -> None:
    """Python's licence asks that it and the copyright notice go with any part of Python."""
    terms = (LIBRARY / "LICENSE.txt").read_text("utf-8")
    start = terms.index("PYTHON SOFTWARE FOUNDATION LICENSE VERSION 2\n")
    (FOLDER / "NOTICE").write_text(
        f"sample.npz holds docstrings of the Python {platform.python_version()} standard library,\n"
        "each split into its first line and the rest, as token ids and as 8-bit vectors\n"
        f"from {DEFAULT_MODEL}. The docstrings are used under this licence:\n\n"
        f"{terms[start : terms.index('BEOPEN.COM LICENSE', start)].strip()}\n"
    )


if __name__ == "__main__":
    main()
