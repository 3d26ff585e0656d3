"""Qdrant's real client against the stand-in for a server, which holds Qdrant's real engine."""

import socket
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from qdrant_server import Server
from test_qdrant import fill, points, without_note

import voroprune
from voroprune import Collection, InputError
from voroprune.stores import open_store, open_target
from voroprune.stores.base import record_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PACKAGE = "voroprune.stores.qdrant"


@pytest.fixture
def qdrant(require, monkeypatch):
    require("qdrant_edge")
    module = require("qdrant_client")
    monkeypatch.setattr(f"{PACKAGE}.keys._owners", {})
    for name in ("QDRANT_API_KEY", "QDRANT_API_KEYS"):
        monkeypatch.delenv(name, raising=False)
    return module


@pytest.fixture
def server(qdrant, monkeypatch):
    with Server() as running:
        monkeypatch.setattr(f"{PACKAGE}.connection.time", SimpleNamespace(sleep=running.sleep))
        yield running


@pytest.fixture
def client(qdrant, server):
    return qdrant.QdrantClient(server.url, check_compatibility=False)


@pytest.fixture
def url(server):
    return f"{server.url}/collections/"


@pytest.fixture
def docs(rng):
    rows = rng.normal(size=(12 * 8, 128)).astype(np.float32)
    return Collection(rows / np.linalg.norm(rows, axis=1, keepdims=True), [8] * 12)


def alias(qdrant, client, name, collection):
    created = qdrant.models.CreateAlias(collection_name=collection, alias_name=name)
    client.update_collection_aliases([qdrant.models.CreateAliasOperation(create_alias=created)])


def shrink(source, target, **options):
    return voroprune.shrink(source, target, keep=0.5, method="ward", **options)


def test_a_target_gets_settings_indexes_and_points(qdrant, server, client, url, docs, monkeypatch):
    models = qdrant.models
    binary = models.BinaryQuantization(binary=models.BinaryQuantizationConfig(always_ram=True))
    settings = {"quantization_config": binary, "sharding_method": "custom", "shard_number": 3}
    fill(qdrant, client, docs, key="eu", on_disk_payload=True, metadata={"by": "me"}, **settings)
    client.create_shard_key("docs", 7, shards_number=2, replication_factor=3)
    client.update_collection("docs", collection_params={"read_fan_out_factor": 2})
    client.create_payload_index("docs", "id", "keyword")
    text = models.TextIndexParams(type="text", lowercase=False)
    client.create_payload_index("docs", "nested.text", text)
    server.request_bytes, server.log = 30_000, []
    monkeypatch.setattr(f"{PACKAGE}.target.REQUEST_BYTES", 30_000)
    calls, tried = count(), set()

    def trouble(method, path):
        if method != "GET" and (method, path) not in tried:
            tried.add((method, path))
            return "lose"
        return {3: 429, 5: 503, 6: "hang up"}.get(next(calls) % 8)

    server.trouble = trouble
    report = shrink(url + "docs", url + "small").report
    server.trouble = lambda *_: None

    assert (list(server.collections), server.aliases) == (["docs", "small"], {})
    assert without_note(client.get_collection("small")) == client.get_collection("docs")
    assert server.collections["small"].layouts == {"eu": (3, 1), 7: (2, 3)}
    old, new = points(client, "docs"), points(client, "small")
    assert sum(len(p.vector.get("tokens", ())) for p in new.values()) == report.vectors_after == 44
    for id_, point in old.items():
        assert dict(new[id_], vector=0) == dict(point, vector=0)
        assert new[id_].vector | {"tokens": 0} == point.vector | {"tokens": 0}
    writes = [path for method, path, _ in server.log if method in ("PUT", "PATCH", "DELETE")]
    assert not [path for path in writes if path.startswith("/collections/docs")]


def test_a_sharded_collection_can_go_to_a_folder(qdrant, client, url, docs, tmp_path):
    fill(qdrant, client, docs, key="eu", sharding_method="custom")
    assert len(shrink(url + "docs", tmp_path / "small").vectors) == 44


@pytest.mark.parametrize("distance", ["Cosine", "Dot"])
def test_the_engine_scores_a_target_as_we_do(qdrant, client, url, sample, distance):
    fill(qdrant, client, sample[0][:8], distance)
    small = voroprune.shrink(url + "docs", url + "small", keep=0.25)
    exact = dict(zip(small.ids.tolist(), voroprune.maxsim(sample[1][:1], small)[0], strict=True))
    alias(qdrant, client, "prod", "small")
    hits = client.query_points("prod", sample[1][0].tolist(), using="tokens").points
    assert len(hits) == 7
    assert [hit.score for hit in hits] == pytest.approx([exact[hit.id] for hit in hits], rel=1e-4)


def test_the_line_that_adds_documents_runs(qdrant, client, url, docs):
    fill(qdrant, client, docs[:4], key="eu", sharding_method="custom")
    voroprune.write(url + "docs", url + "copy")
    target = open_target(url + "copy", open_store(url + "docs"))
    names = {"client": client, "models": qdrant.models, "ids": [50], "key": "eu", "new": docs[9:10]}
    exec(target.how_to_add().replace(target.later, "new"), names)
    assert client.query_points("copy", docs[9].tolist(), using="tokens").points[0].id == 50


@pytest.mark.parametrize("datatype", ["float32", "float16", "turbo4", "turbo8", "turbo16"])
def test_vectors_are_sized_as_the_engine_stores_them(qdrant, server, client, url, rng, datatype):
    models, rows = qdrant.models, rng.normal(size=(6, 8, 33))
    maximum = models.MultiVectorConfig(comparator="max_sim")
    params = models.VectorParams(
        size=33, distance="Cosine", datatype=datatype, multivector_config=maximum
    )
    client.create_collection("docs", params)
    client.upsert("docs", [models.PointStruct(id=i, vector=rows[i].tolist()) for i in range(6)])
    shrink(url + "docs", url + "small")
    small = shrink(url + "docs", url + "small", overwrite=True)  # so its record knows every point
    assert np.linalg.norm(small.vectors, axis=1) == pytest.approx(1, abs=2e-3)
    for name, size in ("docs", small.report.bytes_before), ("small", small.report.bytes_after):
        assert size == pytest.approx(server.collections[name].vector_bytes(), abs=2)


def test_strict_mode_is_kept_to(qdrant, server, client, url, docs):
    fill(qdrant, client, docs, key="eu", sharding_method="custom")
    limits = {"max_query_limit": 7, "upsert_max_batchsize": 4, "search_allow_exact": False}
    limits |= {"write_rate_limit": 3, "read_rate_limit": 2}
    strict = qdrant.models.StrictModeConfig(enabled=True, **limits)
    client.update_collection("docs", strict_mode_config=strict)
    assert len(shrink(url + "docs", url + "small").vectors) == 44
    assert server.collections["small"].config["strict_mode_config"] == limits | {"enabled": True}


@pytest.mark.parametrize("allows_exact", [True, False])
def test_a_scroll_that_misses_points_is_refused(qdrant, server, client, url, docs, allows_exact):
    strict = qdrant.models.StrictModeConfig(enabled=True, search_allow_exact=allows_exact)
    fill(qdrant, client, docs, key="eu", sharding_method="custom", strict_mode_config=strict)
    server.collections["docs"].deferred = 5
    with pytest.raises(InputError, match="5 of its points cannot be read"):
        voroprune.read(url + "docs")
    server.collections["docs"].deferred = 0
    client.create_shard_key("docs", "us")
    twin = qdrant.models.PointStruct(id=3, vector={"tokens": docs[0].tolist()})
    client.upsert("docs", [twin], shard_key_selector="us")
    with pytest.raises(InputError, match="holds 13 points, and a scroll gives 12"):
        voroprune.read(url + "docs")


def test_each_server_sees_only_its_own_key(server, url, docs, monkeypatch):
    voroprune.write(docs, url + "docs")
    with Server() as other:
        target, server.key = f"{other.url}/collections/", "first"
        with pytest.raises(InputError, match="set QDRANT_API_KEY"):
            voroprune.read(url + "docs")
        monkeypatch.setenv("QDRANT_API_KEY", "first")
        shrink(url + "docs", url + "small")
        shrink(url + "docs", target + "docs")
        other.key = "sec=ond"
        with pytest.raises(InputError, match=f"add '{other.url}=KEY' to QDRANT_API_KEYS"):
            voroprune.evaluate(url + "docs", url + "small", target + "docs")
        monkeypatch.setenv("QDRANT_API_KEYS", f"{other.url}=sec=ond")
        shrink(url + "docs", target + "docs", overwrite=True)
        assert (server.keys_seen, other.keys_seen) == ({"first"}, {"sec=ond"})
        monkeypatch.setenv("QDRANT_API_KEYS", "secret")
        with pytest.raises(InputError, match="malformed") as error:
            voroprune.read(target + "docs")
        assert "secret" not in str(error.value)


def test_the_record_is_the_targets_own_and_costs_no_scroll(server, url, docs):
    voroprune.write(docs, url + "docs")
    voroprune.write(voroprune.read(url + "docs")[:5], url + "five")
    shrink(url + "docs", url + "small")
    server.log = []
    full, small = (record_of(open_store(url + name)) for name in ("docs", "small"))
    assert record_of(open_store(url + "five")).documents == 5
    assert (small.documents, np.isin(full.marks, small.marks).any()) == (12, False)
    assert not [path for _, path, _ in server.log if "points" in path]


def test_overwrite_replaces_only_what_can_go(qdrant, server, client, url, docs):
    fill(qdrant, client, docs)
    alias(qdrant, client, "old", "docs")  # as an earlier release named its targets
    shrink(url + "old", url + "small")
    voroprune.write(docs, url + "other")

    def refused(source, target, reason, **options):
        server.log = []
        with pytest.raises(InputError, match=reason):
            shrink(source, url + target, **{"overwrite": True} | options)
        assert not [entry for entry in server.log if entry[0] in ("PUT", "PATCH", "DELETE")]

    refused(url + "docs", "small", "exists", overwrite=False)
    refused(url + "docs", "old", "alias of 'docs'")
    refused(url + "old", "docs", "alias 'old' serves it")
    refused(url.replace("127.0.0.1", "localhost") + "small", "small", "this run reads it")
    refused(docs, "other", "this run reads it", queries=url + "other")
    alias(qdrant, client, "old", "other")
    refused(docs, "docs", "nothing shows that voroprune wrote it")
    client.upsert("small", [qdrant.models.PointStruct(id=99, vector={"tokens": docs[0].tolist()})])
    refused(docs, "small", "1 of its documents came in")
    client.delete("small", [99, 3])
    assert len(shrink(docs[:4], url + "small", overwrite=True).vectors) == 16
    assert sorted(server.collections) == ["docs", "other", "small"]
    with pytest.raises(InputError, match="does not tell its size"):
        voroprune.shrink(docs, url + "sized", size="1MB")


def test_a_failed_overwrite_leaves_the_old_collection(server, url, docs):
    voroprune.write(docs[:3], url + "small")
    large = Collection(np.ones((8200, 128), "f2"), [8, 8192])
    with pytest.raises(InputError, match="takes 8,191"):
        voroprune.write(large, url + "small", overwrite=True)
    server.most_collections = 1
    with pytest.raises(InputError, match="too many"):
        voroprune.write(docs, url + "small", overwrite=True)
    assert list(server.collections) == ["small"]
    assert np.array_equal(voroprune.read(url + "small").vectors, docs[:3].vectors)


def test_an_overwrite_that_is_cut_off_anywhere_leaves_a_whole_one(server, url, docs):
    outcomes = []

    def held(name):
        try:
            return len(voroprune.read(url + name))
        except InputError:
            return None

    for allowed in count():
        voroprune.write(docs[:3], url + "small", overwrite=True)
        assert list(server.collections) == ["small"]
        left = [allowed]

        def trouble(method, _, left=left):
            left[0] -= method in ("PUT", "PATCH", "DELETE")
            return "hang up" if left[0] < 0 else None

        server.trouble, said = trouble, ""
        try:
            voroprune.write(docs[:5], url + "small", overwrite=True)
        except ConnectionError as error:
            said = str(error)
        server.trouble = lambda *_: None
        outcomes.append((held("small"), held("small-voroprune-spare"), "is whole as" in said))
        if left[0] >= 0:
            break
    old, spare = [(3, None, False)] * 3 + [(3, 5, True)], [(None, 5, True)] * 3
    assert outcomes == [*old, *spare, (5, 5, False), (5, None, False)]


@pytest.mark.parametrize("can_tidy", [True, False])
def test_a_lost_connection_leaves_nothing_that_reads(
    server, url, docs, monkeypatch, command, can_tidy
):
    monkeypatch.setattr(f"{PACKAGE}.target.REQUEST_BYTES", 100_000)
    voroprune.write(docs, "docs.npz")

    def trouble(method, path):
        is_late = sum(path.endswith("/points") for _, path, _ in server.log) > 1
        return "hang up" if is_late and (method == "PUT" or not can_tidy) else None

    server.trouble = trouble
    status, _, err = command("convert", "docs.npz", url + "new")
    assert (status, "no answer from Qdrant" in err) == (1, True)
    server.trouble = lambda *_: None
    with pytest.raises(InputError, match="no such collection" if can_tidy else "incomplete"):
        voroprune.read(url + "new")
    assert command("convert", "docs.npz", url + "new")[0] == 0
    assert np.array_equal(voroprune.read(url + "new").vectors, docs.vectors)


def test_a_run_that_another_has_overtaken_stops(server, url, docs, monkeypatch):
    monkeypatch.setattr(f"{PACKAGE}.target.REQUEST_BYTES", 30_000)

    def overtaken():
        yield docs[:6]
        voroprune.write(docs[:2], url + "new")
        yield docs[6:]

    with pytest.raises(InputError, match="another run"):
        open_target(url + "new").save(overtaken(), False)
    assert len(voroprune.read(url + "new")) == 2


def test_addresses_and_old_servers(server, url, docs):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match=f":{closed.getsockname()[1]}/.*no answer"):
            voroprune.read(f"http://127.0.0.1:{closed.getsockname()[1]}/collections/docs")
    for scheme, port in ("http", 6333), ("https", 443):  # naming a target sends nothing
        name = open_target(f"{scheme}://localhost/collections/x").name
        assert name == f"{scheme}://localhost:{port}/collections/x"
    for bad in (url.replace("//", "//me:secret@"), "http://localhost:port/collections/"):
        with pytest.raises(InputError, match="/collections/NAME") as error:
            voroprune.read(bad + "docs")
        assert "secret" not in str(error.value)
    server.keeps_metadata = False
    with pytest.raises(InputError, match=r"1\.16 or later"):
        voroprune.write(docs, url + "docs")
    assert not server.collections
