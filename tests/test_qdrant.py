"""Qdrant's local mode, with its real client."""

import json
import os
import pickle
import signal
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import date

import numpy as np
import pytest
from plaid_files import contents

import voroprune
from voroprune import Collection, InputError
from voroprune.stores import open_store
from voroprune.stores.base import record_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IDS = [*range(1, 29), str(uuid.UUID(int=7)), str(uuid.UUID(int=9))]


@pytest.fixture
def qdrant(require):
    return require("qdrant_client")


def fill(qdrant, client, docs, distance="Cosine", key=None, **settings):
    """With a dense vector, a sparse one, and a multivector that the second point lacks."""
    models = qdrant.models
    tokens = models.VectorParams(
        size=128,
        distance=distance,
        hnsw_config=models.HnswConfigDiff(m=0),
        multivector_config=models.MultiVectorConfig(comparator="max_sim"),
    )
    vectors = {"tokens": tokens, "dense": models.VectorParams(size=2, distance="Dot")}
    client.create_collection("docs", vectors, {"words": models.SparseVectorParams()}, **settings)
    if key:
        client.create_shard_key("docs", key)
    for number, (id_, doc) in enumerate(zip(IDS, docs, strict=False)):
        vector = {
            "dense": [number, 0.5],
            "words": models.SparseVector(indices=[number], values=[2]),
        }
        vector |= {} if number == 1 else {"tokens": doc.tolist()}
        payload = {"id": f"mine {number}", "nested": {"text": "é<b>", "list": [number, None]}}
        point = models.PointStruct(id=id_, vector=vector, payload=payload)
        client.upsert("docs", [point], shard_key_selector=key)


def points(client, name):
    return {p.id: p for p in client.scroll(name, limit=99, with_vectors=True)[0]}


def without_note(info):
    del info.config.metadata["voroprune"]
    return info


@pytest.mark.parametrize("method", ["refit", "voronoi"])
@pytest.mark.parametrize("distance", ["Cosine", "Dot"])
def test_local_mode_searches_and_updates_what_we_write(qdrant, sample, tmp_path, distance, method):
    docs, queries, _ = sample
    with closing(qdrant.QdrantClient(path=tmp_path / "full")) as client:
        fill(qdrant, client, docs, distance, metadata={"owner": "me"})
        old, config = points(client, "docs"), client.get_collection("docs").config
    before = contents(tmp_path / "full")
    small = voroprune.shrink(tmp_path / "full", tmp_path / "small", keep=0.25, method=method)
    assert contents(tmp_path / "full") == before
    assert small.report.disk_bytes_after < 0.4 * small.report.disk_bytes_before
    is_unit = np.allclose(np.linalg.norm(small.vectors, axis=1), 1, atol=2e-3)
    assert is_unit == (distance == "Cosine" or method == "voronoi")
    exact = dict(zip(small.ids.tolist(), voroprune.maxsim(queries[:1], small)[0], strict=True))
    with closing(qdrant.QdrantClient(path=tmp_path / "small")) as client:
        assert without_note(client.get_collection("docs")).config == config
        for id_, point in (new := points(client, "docs")).items():
            assert point.payload == old[id_].payload
            assert point.vector | {"tokens": 0} == old[id_].vector | {"tokens": 0}
        assert (new.keys(), "tokens" in new[2].vector) == (old.keys(), False)
        for hit in client.query_points("docs", queries[0].tolist(), using="tokens").points:
            assert hit.score == pytest.approx(exact[str(hit.id)], rel=1e-3)
        added = qdrant.models.PointStruct(id=99, vector={"tokens": docs[99].tolist()})
        client.upsert("docs", [added])
        client.delete("docs", [5])
        hits = client.query_points("docs", docs[99].tolist(), using="tokens", limit=99).points
        assert (hits[0].id, 5 in [hit.id for hit in hits]) == (99, False)


def test_a_collection_can_join_the_folder_of_its_source(qdrant, sample, tmp_path):
    folder = tmp_path / "db"
    with closing(qdrant.QdrantClient(path=folder)) as client:
        fill(qdrant, client, sample[0])
        alias = qdrant.models.CreateAlias(collection_name="docs", alias_name="live")
        client.update_collection_aliases([qdrant.models.CreateAliasOperation(create_alias=alias)])
        with pytest.raises(InputError, match="has it open"):
            voroprune.shrink(folder, folder / "collection/small", keep=0.5)
    before = contents(folder / "collection/docs")
    with pytest.raises(InputError, match="an alias"):
        voroprune.shrink(folder, folder / "collection/live", keep=0.5)
    voroprune.write(folder / "collection/live", tmp_path / "export.parquet")
    with pytest.raises(InputError, match="other vectors"):
        voroprune.write(tmp_path / "export.parquet", f"qdrant:{tmp_path}/new")
    voroprune.shrink(folder, folder / "collection/small", keep=0.5)
    with pytest.raises(InputError, match=r"\['docs', 'small'\]"):
        voroprune.read(folder)
    for target in (folder / "collection/docs", folder):
        with pytest.raises(InputError, match="lie apart"):
            voroprune.shrink(folder / "collection/docs", target, keep=0.5, overwrite=True)
    voroprune.shrink(
        f"{folder}/collection/docs#tokens", folder / "collection/small", keep=0.1, overwrite=True
    )
    assert contents(folder / "collection/docs") == before
    with closing(qdrant.QdrantClient(path=folder)) as client:
        assert len(points(client, "small")[1].vector["tokens"]) < len(sample[0][0]) / 4


def test_files_convert_to_qdrant_and_back(qdrant, sample, command):
    docs = sample[0][:5]
    voroprune.write(
        docs.replaced(ids=["a", "7", "c", "d", "e"], columns={"year": np.arange(5)}), "in.parquet"
    )
    assert command("convert", "in.parquet", "qdrant:db/collection/pages#colbert")[0] == 0
    with closing(qdrant.QdrantClient(path="db")) as client:
        best = client.query_points("pages", docs[2].tolist(), using="colbert").points[0]
        assert (best.payload["id"], best.payload["year"], 7 in points(client, "pages")) == (
            "c",
            2,
            True,
        )
    assert command("convert", "db", "out.parquet")[0] == 0
    assert voroprune.evaluate("in.parquet", "out.parquet", docs).overlap.value == 1
    assert np.array_equal(voroprune.read("out.parquet")[0], docs[1])


class Making:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_a_stored_pickle_runs_no_code(qdrant, sample, tmp_path):
    voroprune.write(sample[0][:2], f"qdrant:{tmp_path}/db")

    def store(payload):
        vector = (3 * np.eye(2, 128)).tolist()
        point = qdrant.models.PointStruct(id=1, vector=vector, payload=payload)
        with closing(sqlite3.connect(tmp_path / "db/collection/db/storage.sqlite")) as file, file:
            file.execute("UPDATE points SET point = ?", [pickle.dumps(point)])

    store({"day": date(2020, 1, 2), "tags": {"a"}})  # as clients before 1.20 left them
    payload = voroprune.read(tmp_path / "db").columns["payload"][0]
    assert json.loads(str(payload)) == {"day": "2020-01-02", "tags": ["a"]}
    store({"note": Making(tmp_path / "made")})
    with pytest.raises(InputError, match=r"storage.sqlite: .* would run \w+.mkdir"):
        voroprune.read(tmp_path / "db")
    assert not (tmp_path / "made").exists()


def test_a_joined_collection_is_as_private_as_its_source(qdrant, sample, tmp_path):
    folder, umask = tmp_path / "db", os.umask(0o022)
    try:
        with closing(qdrant.QdrantClient(path=folder)) as client:
            fill(qdrant, client, sample[0][:4])
        (folder / "collection/docs").chmod(0o700)
        voroprune.shrink(folder, folder / "collection/small", keep=0.5, method="ward")
    finally:
        os.umask(umask)
    for name in ("collection/small", "collection/small/storage.sqlite", "meta.json"):
        assert (folder / name).stat().st_mode & 0o077 == 0, name


def test_a_killed_runs_copy_goes_with_the_next_run(qdrant, sample, tmp_path, monkeypatch):
    voroprune.write(sample[0][:2], f"qdrant:{tmp_path}/db")
    (temporary := tmp_path / "tmp").mkdir()
    code = (
        "import os, sys; from voroprune.stores import open_store; "
        "(store := open_store(sys.argv[1])).sizes(); os.kill(os.getpid(), 9)"
    )
    environment = os.environ | {"TMPDIR": str(temporary)}
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "db"], env=environment)
    assert (run.returncode, len([*temporary.rglob("*.parquet")])) == (-signal.SIGKILL, 1)
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    voroprune.read(tmp_path / "db")
    assert not list(temporary.iterdir())


def test_a_folder_keeps_its_record_and_what_was_added(qdrant, sample, tmp_path):
    docs, target = sample[0][:9].replaced(ids=np.arange(9)), f"qdrant:{tmp_path}/db/collection/a"
    voroprune.write(docs[:8], target)
    voroprune.write(docs[:6], target, overwrite=True)
    with closing(qdrant.QdrantClient(path=tmp_path / "db")) as client:
        client.upsert("a", [qdrant.models.PointStruct(id=8, vector=docs[8].tolist())])
        client.create_collection("b", client.get_collection("a").config.params.vectors)
        store = open_store(target)  # while the client has it open
        assert record_of(store).documents == 6
    before = contents(tmp_path / "db/collection")
    with pytest.raises(InputError, match="1 of its documents came in"):
        voroprune.write(docs[:6], target, overwrite=True)
    with pytest.raises(InputError, match="nothing shows"):
        voroprune.write(docs[:6], tmp_path / "db/collection/b", overwrite=True)
    assert contents(tmp_path / "db/collection") == before


def test_a_document_too_large_for_a_server_is_refused(qdrant, tmp_path):
    with pytest.raises(InputError, match="takes 8,191"):
        voroprune.write(Collection(np.ones((8192, 128), "f2"), [8192]), f"qdrant:{tmp_path}/db")
    assert not list(tmp_path.iterdir())
