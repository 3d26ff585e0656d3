"""Qdrant: its real client in local mode, and that client against our stand-in for a server."""

import socket
import uuid
from contextlib import closing
from itertools import count

import numpy as np
import pytest
from plaid_files import contents
from qdrant_server import Server

import voroprune
from voroprune import Collection, InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IDS = [*range(1, 29), str(uuid.UUID(int=7)), str(uuid.UUID(int=9))]


@pytest.fixture
def qdrant(require, monkeypatch):
    module = require("qdrant_client")
    monkeypatch.setattr("voroprune.stores.qdrant.connection.PAUSES", (0, 0))
    monkeypatch.delenv("QDRANT_API_KEY", raising=False)
    return module


@pytest.fixture
def server(qdrant):
    with Server() as running:
        yield running
        running.shutdown()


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


@pytest.mark.parametrize("method", ["refit", "voronoi"])
@pytest.mark.parametrize("distance", ["Cosine", "Dot"])
def test_local_mode_searches_and_updates_what_we_write(qdrant, sample, tmp_path, distance, method):
    docs, queries, _ = sample
    with closing(qdrant.QdrantClient(path=tmp_path / "full")) as client:
        fill(qdrant, client, docs, distance)
        old, config = points(client, "docs"), client.get_collection("docs").config
    before = contents(tmp_path / "full")
    small = voroprune.shrink(tmp_path / "full", tmp_path / "small", keep=0.25, method=method)
    assert contents(tmp_path / "full") == before
    assert small.report.disk_bytes_after < 0.4 * small.report.disk_bytes_before
    is_unit = np.allclose(np.linalg.norm(small.vectors, axis=1), 1, atol=2e-3)
    assert is_unit == (distance == "Cosine" or method == "voronoi")
    exact = dict(zip(small.ids.tolist(), voroprune.maxsim(queries[:1], small)[0], strict=True))
    with closing(qdrant.QdrantClient(path=tmp_path / "small")) as client:
        assert client.get_collection("docs").config == config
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


def test_a_server_gets_settings_indexes_and_points(qdrant, server, sample, monkeypatch):
    models, client = qdrant.models, qdrant.QdrantClient(server.url, check_compatibility=False)
    strict = models.StrictModeConfig(enabled=True, max_query_limit=7, upsert_max_batchsize=4)
    binary = models.BinaryQuantization(binary=models.BinaryQuantizationConfig(always_ram=True))
    settings = {
        "strict_mode_config": strict,
        "quantization_config": binary,
        "sharding_method": "custom",
    }
    fill(qdrant, client, sample[0], key="eu", shard_number=3, on_disk_payload=True, **settings)
    client.create_payload_index("docs", "id", "keyword")
    client.create_payload_index(
        "docs", "nested.text", models.TextIndexParams(type="text", lowercase=False)
    )
    info = client.get_collection("docs")
    server.key, server.request_bytes, server.log = "secret", 200_000, []
    monkeypatch.setattr("voroprune.stores.qdrant.writing.REQUEST_BYTES", 200_000)
    source, target = (f"{server.url}/collections/{name}" for name in ("docs", "small"))
    with pytest.raises(InputError, match="QDRANT_API_KEY"):
        voroprune.shrink(source, target, keep=0.25)
    monkeypatch.setenv("QDRANT_API_KEY", "secret")
    calls = count()
    server.trouble = lambda *_: {3: 429, 5: 503, 6: "hang up"}.get(next(calls) % 8)
    report = voroprune.shrink(source, target, keep=0.25).report
    server.key, server.trouble = None, lambda *_: None

    assert client.get_collection("small") == info
    old, new = (server.collections[name]["points"] for name in ("docs", server.aliases["small"]))
    assert (
        sum(len(point["vector"].get("tokens", ())) for point in new.values())
        == report.vectors_after
    )
    for id_, point in old.items():
        assert new[id_] | {"vector": 0} == point | {"vector": 0}
        assert new[id_]["vector"] | {"tokens": 0} == point["vector"] | {"tokens": 0}
    writes = [path for method, path, _ in server.log if method in ("PUT", "DELETE")]
    assert not [path for path in writes if path.startswith("/collections/docs")]


def test_only_overwrite_replaces_a_target_and_never_the_source(qdrant, server, sample):
    url = f"{server.url}/collections/"
    voroprune.write(sample[0][:9], url + "docs")
    voroprune.shrink(url + "docs", url + "small", keep=0.5)
    with pytest.raises(InputError, match="exists"):
        voroprune.shrink(url + "docs", url + "small", keep=0.25)
    with pytest.raises(InputError, match="source's name"):
        voroprune.shrink(url + "docs", url + server.aliases["docs"], keep=0.25, overwrite=True)
    with pytest.raises(InputError, match="does not tell its size"):
        voroprune.shrink(url + "docs", url + "other", size="1MB")
    small = voroprune.shrink(url + "docs", url + "small", keep=0.25, overwrite=True)
    assert len(small.vectors) == small.report.vectors_after
    assert sorted(server.collections) == sorted(server.aliases.values())


@pytest.mark.parametrize("can_tidy", [True, False])
def test_a_lost_connection_leaves_no_target(qdrant, server, sample, monkeypatch, command, can_tidy):
    monkeypatch.setattr("voroprune.stores.qdrant.writing.REQUEST_BYTES", 300_000)
    voroprune.write(sample[0][:20], "docs.npz")

    def trouble(method, path):
        has_some = any(collection["points"] for collection in server.collections.values())
        return "hang up" if has_some and not (can_tidy and method == "DELETE") else None

    server.trouble = trouble
    status, _, err = command("convert", "docs.npz", f"{server.url}/collections/new")
    assert (status, "no answer from Qdrant" in err) == (1, True)
    assert (server.aliases, "new" in server.collections) == ({}, False)
    assert len(server.collections) == (not can_tidy)


def test_what_qdrant_cannot_do_is_refused(qdrant, server, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match="no answer"):
            voroprune.read(f"http://127.0.0.1:{closed.getsockname()[1]}/collections/docs")
    with pytest.raises(InputError, match="no such collection"):
        voroprune.read(f"{server.url}/collections/docs")
    with pytest.raises(InputError, match="/collections/NAME") as error:
        voroprune.read(server.url.replace("//", "//me:secret@") + "/collections/docs")
    assert "secret" not in str(error.value)
    with pytest.raises(InputError, match="takes 8,191"):
        voroprune.write(Collection(np.ones((8192, 128), "f2"), [8192]), f"qdrant:{tmp_path}/db")
    assert not list(tmp_path.iterdir())
