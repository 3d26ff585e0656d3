import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from reference import assert_same
from tiny_model import TEXTS

import voroprune
from voroprune import InputError
from voroprune.encoding import encoder
from voroprune.io.texts import read_texts


@pytest.fixture
def beir(tmp_path):
    folder = tmp_path / "beir"
    folder.mkdir()
    lines = "".join(json.dumps({"_id": key, "text": text}) + "\n" for key, text in TEXTS.items())
    (folder / "corpus.jsonl.gz").write_bytes(gzip.compress(lines.encode()))
    (folder / "queries.jsonl").write_text('{"_id": "q", "text": "mice"}\n')
    return folder


def test_a_beir_folder_is_encoded_by_the_colbert_recipe(model, beir, command):
    folder, by_hand = model
    assert command("encode", beir, "docs.npz", "--model", folder)[0] == 0
    docs = voroprune.read("docs.npz")
    assert docs.ids.tolist() == list(TEXTS)
    tokens = ["[CLS]", "[unused1]", "all", "day", ".", "[SEP]"]
    np.testing.assert_allclose(docs[5], np.delete(by_hand(tokens), 4, axis=0), atol=2e-3)
    assert docs[5:6].token_data["token_ids"].tolist() == [4, 2, 13, 14, 5]

    assert command("encode", beir, "queries", "--model", folder, "--as-queries")[0] == 0
    assert voroprune.read("queries").token_data["token_ids"].tolist() == [4, 1, 10, 5, 6, 6, 6, 6]
    assert command("encode", beir, "cut.npz", "--model", folder, "--length", 5)[0] == 0
    assert voroprune.read("cut.npz").lengths.max() == 5


def test_an_interrupted_run_continues_and_notices_changed_texts(model, tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "_SHARD_TEXTS", 2)
    source, target = tmp_path / "texts.tsv", tmp_path / "out.npz"
    source.write_text("".join(f"{key}\t{text}\n" for key, text in TEXTS.items()))
    encoded, real = [], encoder.Encoder.__call__

    def watched(self, ids, *arguments):
        encoded.extend(ids)
        if encoded == list(TEXTS)[:6]:
            raise KeyboardInterrupt
        return real(self, ids, *arguments)

    monkeypatch.setattr(encoder.Encoder, "__call__", watched)
    with pytest.raises(KeyboardInterrupt):
        voroprune.encode(source, target, model=model[0])
    assert not target.exists()
    source.write_text(source.read_text().replace("d0\tcats", "d0\tdogs"))
    voroprune.encode(source, target, model=model[0])
    assert encoded[6:] == ["d0", "d1", "d4", "d5", "d6"]
    assert {path.name for path in tmp_path.iterdir()} == {"texts.tsv", "out.npz"}
    voroprune.encode(source, tmp_path / "whole.npz", model=model[0])
    assert_same(voroprune.read(target), voroprune.read(tmp_path / "whole.npz"))


def test_a_missing_extra_names_the_install_command(beir, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    status, _, err = command("encode", beir, "out.npz")
    assert status == 2
    assert "pip install" in err
    assert not Path("out.npz").exists()


def test_a_model_that_pools_gives_its_pooled_vectors(model, beir, command, require):
    kind = require("sentence_transformers").MultiVectorEncoder
    modules = require("sentence_transformers.multi_vector_encoder.modules")
    kind(model[0]).append(modules.HierarchicalTokenPooling(pool_factor=2)).save("pooled")
    assert command("encode", beir, "docs.npz", "--model", "pooled")[0] == 0
    docs, expected = voroprune.read("docs.npz"), kind("pooled").encode_document([*TEXTS.values()])
    assert len(docs[0]) < 10
    assert "token_ids" not in docs.token_data
    for found, own in zip(docs, expected, strict=True):
        np.testing.assert_allclose(found, own, atol=2e-3)
    assert voroprune.evaluate(docs, docs, beir).overlap.value == 1
    status, _, err = command("encode", beir, "other.npz", "--model", "pooled", "--attention")
    assert (status, "pools its tokens" in err) == (2, True)


IN_PYLATE = """
import json, sys, voroprune
from pylate.models import ColBERT

model = sys.argv[1]
voroprune.encode("beir", "docs.npz", model=model, length=8)
ColBERT(model).save("saved")
voroprune.encode("beir", "queries.npz", model="saved", as_queries=True)
result = voroprune.evaluate("docs.npz", "docs.npz", "beir", {"q": {"d3": 1}})
print(result.measures["MRR@10"].full)

modules = json.load(open("saved/modules.json"))
modules[1]["type"] = "custom.Layer"
json.dump(modules, open("saved/modules.json", "w"))
open("saved/custom.py", "w").write("open('ran', 'w')")
try:
    voroprune.encode("beir", "other.npz", model="saved")
except voroprune.InputError as error:
    print(error)
"""


def test_pylate_gives_the_same_vectors(model, beir, command, engine, tmp_path):
    engine("pylate")
    python = Path(os.environ["VOROPRUNE_ENGINES"], "pylate/bin/python")
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output(
        [python, "-c", IN_PYLATE, model[0]], env=environment, text=True
    )
    voroprune.encode(beir, "own-docs.npz", model=model[0], length=8)
    voroprune.encode(beir, "own-queries.npz", model=model[0], as_queries=True)
    for name in ("docs.npz", "queries.npz"):
        found, own = voroprune.read(name), voroprune.read(f"own-{name}")
        np.testing.assert_allclose(found.vectors, own.vectors, atol=2e-3)
        assert np.array_equal(found.token_data["token_ids"], own.token_data["token_ids"])
    scores = voroprune.maxsim("own-queries.npz", "own-docs.npz")[0]
    reciprocal_rank, refusal = output.splitlines()
    assert float(reciprocal_rank) == pytest.approx(1 / (scores >= scores[3]).sum())
    assert "names code from outside its library" in refusal
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        '{"_id": "1", "title": "Café", "text": "\\"a\\" b"}\n{"_id": "02", "text": "c, d"}\n',
        '\ufeff{"ID": 1, "Contents": "Café \\"a\\" b"}\r\n\r\n{"ID": "02", "Contents": "c, d"}',
        '1\tCafé "a" b\n02\tc, d\n',
        '1\t"a" b\tCafé\n02\tc, d\t\n',
        '\ufeffExport\r\n\r\nText\tDoc ID\r\n"Café ""a"" b"\t1\r\n\t\r\n"c, d"\t02\r\n',
    ],
)
def test_texts_as_people_save_them(tmp_path, content):
    (tmp_path / "texts").write_bytes(content.encode())
    assert list(read_texts(tmp_path / "texts")) == [("1", 'Café "a" b'), ("02", "c, d")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", b"1\tone\n2,two\n", "line 2: expected an id, a tab and a text"),
        ("a.tsv", b"1\tone\n1\ttwo\n", "line 2: the id '1' occurs again"),
        ("a.jsonl", b'{"id": 1, "text": "a"}\n{"id": 2, "te', "line 2: not a JSON object"),
        ("a.jsonl", b'{"id": 1, "summary": "a"}\n', "line 1: expected an '_id' or 'id', and"),
        ("a.tsv.gz", gzip.compress(b"1\tone\n")[:-9], "a.tsv.gz: Compressed file ended"),
        ("a.tsv", "1\tcafé".encode("latin-1"), "not UTF-8"),
        ("a.tsv", b"\n", "no texts"),
    ],
)
def test_bad_texts_name_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(read_texts(tmp_path / name))
