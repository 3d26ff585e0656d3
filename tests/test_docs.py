"""The manual's examples, run in a folder that holds the files which they speak of."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from plaid_files import build
from qdrant_server import Server
from reference import assert_same
from tiny_model import TEXTS, tiny_model

import voroprune
from voroprune import stores

ROOT = Path(__file__).parents[1]
NEEDS = {
    "qdrant": "qdrant_client",
    "/collection": "qdrant_client",
    "localhost:6333": "qdrant_edge",
    ".lance": "lancedb",
    "--engine ray": "ray",
    "voroprune encode": "sentence_transformers",
    "sentence_transformers": "sentence_transformers",
}
PYLATE_PREAMBLE = """
import numpy as np, voroprune
from pylate import indexes
docs = voroprune.read("corpus.npz")[:40]
ids, embeddings = docs.ids.tolist(), [doc.astype(np.float32) for doc in docs]
query_embeddings = embeddings[:1]
indexes.PLAID("indexes", "docs").add_documents(ids, embeddings)
"""


def examples():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        blocks = re.findall(r"(?s)```(.*?)\n(.*?)```", page.read_text("utf-8"))
        for number, (kind, code) in enumerate(blocks):
            assert kind in ("", "sh", "console") or re.fullmatch(
                "python( pylate| not-run| store)?", kind
            )
            is_ci = code.startswith("pip install")  # the README's two commands, which .ci/run runs
            if kind in ("sh", "python", "python pylate") and not is_ci:
                yield pytest.param(kind, code, id=f"{page.stem}-{number}")


@pytest.fixture
def files(sample, command):
    docs, queries, qrels = sample
    voroprune.write(queries, "queries.npz")
    voroprune.write(docs, "corpus.npz")
    voroprune.write(docs, "corpus.parquet")
    build(Path("index"), docs)
    Path("ids.txt").write_text("\n".join(docs.ids))
    Path("qrels.tsv").write_text("".join(f"{query}\t{query}\t1\n" for query in qrels))
    Path("scifact/qrels").mkdir(parents=True)
    lines = "".join(json.dumps({"_id": id_, "text": text}) + "\n" for id_, text in TEXTS.items())
    for name in ("corpus", "queries"):
        Path(f"scifact/{name}.jsonl").write_text(lines)
    Path("scifact/qrels/test.tsv").write_text("d1\td1\t1\n")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("kind", "code"), list(examples()))
def test_the_examples_run(kind, code, sample, command, require, request, monkeypatch, tmp_path):
    names = {"voroprune": voroprune, "docs": sample[0]}
    for package in {package for sign, package in NEEDS.items() if sign in code}:
        module = require(package)
        if package == "sentence_transformers":
            folder, load = tiny_model(require, tmp_path / "model")[0], module.MultiVectorEncoder
            monkeypatch.setattr(module, "MultiVectorEncoder", lambda _, f=folder, k=load: k(f))
    if "colpali" in code:
        request.getfixturevalue("colpali")
        names["pages"] = require("torch").randn(3, 40, 128).bfloat16()
    if "load_sample" not in code:
        request.getfixturevalue("files")
    if kind == "python":
        exec(code, names)
    elif kind == "python pylate":
        request.getfixturevalue("engine")("pylate")
        python = Path(os.environ["VOROPRUNE_ENGINES"], "pylate/bin/python")
        subprocess.run([python, "-c", PYLATE_PREAMBLE + code], check=True)
    else:
        with Server() as server:
            for line in code.replace("http://localhost:6333", server.url).splitlines():
                status, _, err = command(*shlex.split(line, comments=True)[1:])
                assert status == 0, (line, err)
            server.shutdown()
    if "again.npz" in code:
        assert Path("again.npz").read_bytes() == Path("first.npz").read_bytes()


def test_the_example_of_a_store_works_as_one_file(sample, command, tmp_path, monkeypatch):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    (tmp_path / "docs_store.py").write_text(re.search(r"(?s)```python store\n(.*?)```", page)[1])
    monkeypatch.setattr(stores, "__path__", [*stores.__path__, str(tmp_path)])
    voroprune.write(docs := list(sample[0][:20]), "full.docs")
    for line in ("full.docs small.docs --keep 0.5", "full.docs small.docs --keep 0.25 --overwrite"):
        assert command("shrink", *line.split())[0] == 0
    assert_same(voroprune.read("small.docs"), voroprune.shrink(docs, keep=0.25))
    assert voroprune.shrink("small.docs").report.left_alone == 20
    assert "Mean Error" in command("curve", "full.docs", "--keep", "0.5")[1]


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
                ]
