"""Print a hash of what each method, budget and store gives on a small input.

python scripts/record_outputs.py > before.txt

Run it on two commits of one machine, and compare: a change that only moves code changes no line.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

import voroprune
from voroprune.demo import load_sample
from voroprune.methods import MAIN_METHODS, METHODS

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import plaid_files

BUDGETS = [
    {"keep": 0.125},
    {"keep": 1},
    {"keep": 0.3, "per_doc": True},
    {"keep": 0.2, "protect": 2, "min_per_doc": 6, "max_per_doc": 20},
    {"max_error": 0.02},
    {"keep": 0.25, "max_doc_error": 0.03},
]
TARGETS = ["{}.npz", "{}", "{}.parquet", "{}.lance", "qdrant:{}-db"]


def digest(result: object) -> str:
    found = xxh3_64()
    if isinstance(result, voroprune.Collection):
        for part in (result, result.positions, result.members):
            found.update(b"" if part is None else part.values.tobytes() + part.lengths.tobytes())
        result = result.report
    facts = result.to_dict()
    facts.pop("disk_bytes_after", None)  # which the wording of a record's header changes
    found.update(json.dumps(facts, sort_keys=True).encode())
    return found.hexdigest()


def runs() -> Iterator[tuple[str, object]]:
    docs, queries, qrels = load_sample()
    docs, rng = docs[:60], np.random.default_rng(0)
    weights = rng.uniform(0.5, 1, len(docs.vectors)).astype(np.float16)
    uneven = docs.replaced(
        vectors=docs.vectors * weights[:, None], token_data=docs.token_data | {"attention": weights}
    )
    for method in METHODS:
        yield method, voroprune.shrink(uneven[:12], keep=0.3, method=method)
    for method in MAIN_METHODS:
        for budget in [*BUDGETS, {"min_overlap": 0.7, "queries": queries}]:
            yield f"{method} {[*budget]}", voroprune.shrink(docs, method=method, **budget)
    for option in ({"norms": "free"}, {"effort": "fast"}, {"queries": queries, "qrels": qrels}):
        yield f"refit {[*option]}", voroprune.shrink(docs, keep=0.125, **option)
    yield "ranking", voroprune.shrink(docs, keep=0.3, ranking=voroprune.rank(docs))
    plaid_files.build(Path("index"), docs)
    yield "nbits", voroprune.shrink("index", "bits", keep=0.25, nbits=4)
    for name in TARGETS:
        yield name, voroprune.shrink(docs, name.format("small"), keep=0.125)
        yield f"{name} as a profile", voroprune.shrink(docs[:9], profile=name.format("small"))
    for source, target, size in ((docs, "sized.npz", "400kB"), ("index", "sized", "150kB")):
        yield target, voroprune.shrink(source, target, size=size)
    yield "curve", voroprune.curve(docs, queries, qrels, keep=[0.5, 0.2], method=MAIN_METHODS)
    yield "evaluate", voroprune.evaluate("index", "bits", queries)
    yield "explain", voroprune.explain(docs, docs.ids.item(3))
    yield "analyse", voroprune.analyse(docs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, result in runs():
            print(digest(result), name, flush=True)
