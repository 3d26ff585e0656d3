"""Tables that LanceDB builds, and then searches and updates after shrinking."""

import json
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from plaid_files import contents
from reference import assert_same, random_docs

import voroprune
from voroprune import InputError
from voroprune.stores import open_store, open_target
from voroprune.stores.base import RECORD, UNSET, record_of

COUNT = 40
VECTORS = pa.list_(pa.list_(pa.float32(), 16))


@pytest.fixture
def lancedb(require):
    return require("lancedb")


def rows(docs, indices, kind="float32"):
    vectors = [None if number == 2 else docs[number].astype("f4").tolist() for number in indices]
    columns = {
        "key": indices,
        "text": [f"word{number} <b>" for number in indices],
        "tokens": pa.array(vectors, pa.list_(pa.list_(pa.float32(), 128))).cast(
            pa.list_(pa.list_(pa.type_for_alias(kind), 128))
        ),
        "extra": [{"tags": ["a"] * (number % 3)} if number % 2 else None for number in indices],
    }
    return pa.table(columns, metadata={"owner": "me"})


def table_of(docs, **columns):
    vectors = pa.array([doc.tolist() for doc in docs], VECTORS)
    return pa.table({"id": range(len(docs)), "vectors": vectors, **columns})


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize(("method", "kind"), [("refit", "float32"), ("voronoi", "float16")])
def test_lancedb_searches_and_updates_what_we_write(
    lancedb, sample, tmp_path, method, kind, small_shards
):
    (docs, queries, _), base = sample, lancedb.connect(tmp_path / "db")
    full = base.create_table("full", rows(docs, list(range(COUNT)), kind))
    full.delete("key = 1")
    before = contents(tmp_path / "db/full.lance")
    small = voroprune.shrink(tmp_path / "db", tmp_path / "db/small.lance", keep=0.25, method=method)
    assert contents(tmp_path / "db/full.lance") == before
    assert small.report.disk_bytes_after < 0.35 * small.report.disk_bytes_before

    table = base.open_table("small")
    assert table.schema.equals(full.schema, check_metadata=True)
    assert table.to_arrow().drop_columns("tokens") == full.to_arrow().drop_columns("tokens")
    assert table.count_rows("tokens IS NULL") == 1
    keys, exact = table.to_arrow()["key"].to_pylist(), voroprune.maxsim(queries[:1], small)[0]

    def found(query):
        return table.search(query.astype("f4")).distance_type("cosine").limit(99).to_list()

    for hit in found(queries[0]):
        assert 32 - hit["_distance"] == pytest.approx(exact[keys.index(hit["key"])], abs=0.02)
    table.add(rows(docs, [99], kind))
    table.delete("key = 5")
    assert (found(docs[99])[0]["key"], 5 in [hit["key"] for hit in found(docs[5])]) == (99, False)


def test_indexes_are_built_again_and_their_metric_decides_the_norms(lancedb, sample, tmp_path):
    docs = sample[0].replaced(vectors=sample[0].vectors * 3)
    table = lancedb.connect(tmp_path / "db").create_table("t", rows(docs, list(range(COUNT))))
    assert np.linalg.norm(voroprune.read(tmp_path / "db").vectors, axis=1).min() > 2
    table.create_index("tokens", config=lancedb.index.IvfPq("cosine", num_sub_vectors=8))
    table.create_index("text", config=lancedb.index.FTS(with_position=True, language="German"))
    table.create_index("key", config=lancedb.index.BTree())
    small = voroprune.shrink(tmp_path / "db", tmp_path / "new", keep=0.5)
    np.testing.assert_allclose(np.linalg.norm(small.vectors, axis=1), 1, atol=1e-3)
    new = lancedb.connect(tmp_path / "new").open_table("t")

    def indexes(table):
        return {i.name: (i.index_type, i.columns, i.index_details) for i in table.list_indices()}

    assert indexes(new) == indexes(table)
    assert new.search("word7", query_type="fts").to_list()[0]["key"] == 7
    assert new.search(sample[0][7].astype("f4")).to_list()[0]["key"] == 7


def test_files_convert_to_lancedb_and_back(lancedb, sample, command):
    voroprune.write(docs := sample[0][:9], "in.npz")
    assert command("convert", "in.npz", "db/pages.lance#colbert", "--dtype", "float32")[0] == 0
    table = lancedb.connect("db").open_table("pages")
    assert table.search(docs[3].astype("f4")).distance_type("dot").to_list()[0]["id"] == docs.ids[3]
    assert command("convert", "db/pages.lance", "out.npz")[0] == 0
    out = voroprune.read("out.npz")
    assert np.array_equal(out.vectors, docs.vectors)
    assert np.array_equal(out.token_data["token_ids"], docs.token_data["token_ids"])


def test_an_unclear_or_damaged_table_is_refused(lancedb, sample, tmp_path):
    table = rows(sample[0], [0, 1])
    lancedb.connect(tmp_path).create_table("t", table.append_column("other", table["tokens"]))
    with pytest.raises(InputError, match="#tokens"):
        voroprune.read(tmp_path / "t.lance")
    small = voroprune.shrink(f"{tmp_path}/t.lance#other", tmp_path / "s.lance", keep=0.5)
    assert small.columns["tokens"] == table["tokens"].combine_chunks()
    with pytest.raises(InputError, match="only letters"):
        voroprune.write(small, tmp_path / "my small.lance")
    next((tmp_path / "t.lance/data").iterdir()).write_bytes(b"cut")
    with pytest.raises(InputError, match=r"t\.lance: LanceDB cannot read"):
        voroprune.read(f"{tmp_path}/t.lance#other")


def test_without_an_index_the_default_search_is_l2_and_the_metric_unset(lancedb, tmp_path):
    docs = [doc * (1 + number) for number, doc in enumerate(random_docs([5, 6, 7]))]
    table = lancedb.connect(tmp_path).create_table("t", table_of(docs))
    query = docs[0][:3].astype("f4")
    for hit in table.search(query).to_list():
        squares = np.square(query[:, None] - docs[hit["id"]]).sum(axis=2)
        assert hit["_distance"] == pytest.approx(squares.min(axis=1).sum(), abs=1e-4)
    source, name = open_store(tmp_path / "t.lance"), tmp_path / "s.lance"
    with pytest.raises(InputError, match="norms"):
        voroprune.shrink(tmp_path / "t.lance", name, keep=0.5)
    assert {source.metric, open_target(name, source).metric, open_target(name).metric} == {UNSET}
    table.create_index("vectors", config=lancedb.index.IvfFlat("cosine"))
    assert open_target(name, open_store(tmp_path / "t.lance")).metric == "cosine"


def test_under_cosine_a_long_vector_leaves_its_neighbours_alone(lancedb, tmp_path):
    docs = random_docs([5, 6])
    docs = [docs[0] * np.float32(1.002), docs[1] * 3]
    table = lancedb.connect(tmp_path).create_table("t", table_of(docs))
    table.create_index("vectors", config=lancedb.index.IvfFlat("cosine"))
    read = voroprune.read(tmp_path / "t.lance")
    assert np.array_equal(read[0], docs[0])
    np.testing.assert_allclose(read[1], docs[1] / 3, atol=1e-6)


def test_index_settings_are_kept(lancedb, tmp_path):
    data = table_of(random_docs([20] * 30), tags=[["a b", "c"]] * 30)
    table, kinds = lancedb.connect(tmp_path).create_table("t", data), lancedb.index
    graph = {"m": 7, "ef_construction": 55, "max_iterations": 9, "sample_rate": 17}
    table.create_index("vectors", config=kinds.HnswSq("cosine", target_partition_size=500, **graph))
    table.create_index("id", config=kinds.ScalarPlugin("bloomfilter"))
    table.create_index("tags", config=kinds.FTS(document_granularity="list_element"), name="each")
    table.create_index("tags", config=kinds.FTS(base_tokenizer="ngram", ngram_max_length=4))
    voroprune.shrink(tmp_path / "t.lance", tmp_path / "s.lance", keep=0.5, method="ward")
    new = lancedb.connect(tmp_path).open_table("s")
    before, after = (
        {i.name: (i.index_type, i.index_version, i.index_details) for i in each.list_indices()}
        for each in (table, new)
    )
    assert after == before
    assert after["vectors_idx"][2]["hnsw"]["max_connections"] == 7
    query = lancedb.query.MatchQuery("c", "tags", document_granularity="list_element")
    assert new.search(query).to_list()[0]["_doc_index"] == [1]


@pytest.mark.parametrize("version", ["2.0", "2.2"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_blobs_arrive_as_bytes(lancedb, tmp_path, rng, version, is_nested):
    images = [b"gone", rng.bytes(300_000), None, b"", b"small"]
    field = pa.field("image", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
    cells, path = images, "image"
    if is_nested:
        field, path = pa.field("page", pa.struct([("number", pa.int8()), field])), "page.image"
        cells = [{"number": 1, "image": image} for image in images]
    data = table_of(random_docs([6] * 5)).append_column(field, pa.array(cells, field.type))
    options = {"new_table_data_storage_version": version}
    table = lancedb.connect(tmp_path, storage_options=options).create_table("t", data)
    table.delete("id = 0")
    for name in ("s.parquet", "s.lance"):
        small = voroprune.shrink(tmp_path / "t.lance", tmp_path / name, keep=0.5, method="ward")
    assert pq.read_table(tmp_path / "s.parquet")[field.name].to_pylist() == cells[1:]
    new = lancedb.connect(tmp_path).open_table("s")
    assert new.schema.equals(table.schema, check_metadata=True)
    assert new.fetch_blobs(path, [0, 1, 2, 3]).to_pylist() == images[1:]
    assert small.report.disk_bytes_after == pytest.approx(size_of(tmp_path / "s.lance"), rel=0.02)


def test_blobs_in_a_list_are_refused_at_once(lancedb, tmp_path):
    schema = pa.schema([("vectors", VECTORS), ("images", pa.list_(lancedb.blob("item")))])
    row = {"vectors": random_docs([3])[0].tolist(), "images": [b"a"]}
    lancedb.connect(tmp_path).create_table("t", [row], schema)
    with pytest.raises(InputError, match=r"t\.lance: .* blobs in the list 'images'"):
        open_store(tmp_path / "t.lance")


@pytest.mark.parametrize("deleted", ["id % 4 != 0", "id < 20"])
def test_deleted_rows_are_no_saving(lancedb, tmp_path, deleted):
    data = table_of(random_docs([900] * 20 + [200] * 20))
    lancedb.connect(tmp_path).create_table("t", data).delete(deleted)
    voroprune.write(tmp_path / "t.lance", tmp_path / "copy.lance")
    size = open_store(tmp_path / "t.lance").disk_bytes()
    assert size == pytest.approx(size_of(tmp_path / "copy.lance"), rel=0.05)


def test_a_table_made_with_no_schema_is_shrunk(lancedb, tmp_path):
    docs, base = random_docs([10, 8, 6]), lancedb.connect(tmp_path)
    table = base.create_table("t", [{"Page no": 7, "my vectors": doc.tolist()} for doc in docs])
    voroprune.shrink(tmp_path / "t.lance", tmp_path / "s.lance", keep=0.5, method="ward")
    new = base.open_table("s")
    assert new.schema == table.schema
    expected = voroprune.shrink([doc.astype("f8") for doc in docs], keep=0.5, method="ward")
    assert new.to_arrow()["my vectors"].to_pylist() == [doc.tolist() for doc in expected]


def test_the_embedding_function_of_a_table_is_kept_and_never_loaded(lancedb, tmp_path, monkeypatch):
    function = {"name": "mine", "model": {}, "source_column": "id", "vector_column": "vectors"}
    metadata = {b"embedding_functions": json.dumps([function]).encode()}
    data = table_of(random_docs([8, 6])).replace_schema_metadata(metadata)
    with monkeypatch.context() as patch:  # only the table's own program knows that function
        patch.setattr(
            lancedb.embeddings.EmbeddingFunctionRegistry, "parse_functions", lambda *_: {}
        )
        lancedb.connect(tmp_path).create_table("t", data)
    voroprune.shrink(tmp_path / "t.lance", tmp_path / "s.lance", keep=0.5, method="ward")
    assert lancedb.connect(tmp_path).open_table("s").schema.metadata == metadata
    assert len(voroprune.read(tmp_path / "s.lance").vectors) == 7


def test_integer_vectors_are_refused_with_no_advice_to_convert_them(lancedb, tmp_path):
    bits = pa.array([[[-3, 77]]], pa.list_(pa.list_(pa.int8(), 2)))
    lancedb.connect(tmp_path).create_table("t", pa.table({"bits": bits}))
    with pytest.raises(InputError, match=r"'bits'.* packed bits .* floats that they were made"):
        open_store(tmp_path / "t.lance")


@pytest.fixture
def target(lancedb, sample, tmp_path):
    """A table that was shrunk from files, so that it has voroprune's own columns."""
    voroprune.shrink(sample[0][:20], tmp_path / "s.lance", keep=0.25, method="ward")
    return lancedb.connect(tmp_path).open_table("s")


@pytest.mark.parametrize("method", ["ward", "voronoi"])
def test_rows_that_were_added_with_few_columns_are_read(target, sample, tmp_path, method):
    before, new = voroprune.read(tmp_path / "s.lance"), sample[0][20]
    target.add([{"id": "new", "vectors": new.tolist()}])
    grown = voroprune.read(tmp_path / "s.lance")
    assert_same(grown, [*before, new])
    assert_same(grown.positions, [*before.positions, np.arange(len(new))])
    assert_same(grown.members, [*before.members, np.arange(len(new))])
    ids = before.token_data["token_ids"].tolist()
    assert grown.token_data["token_ids"].to_pylist() == ids + [None] * len(new)
    voroprune.shrink(grown[20:], tmp_path / "n.lance", keep=0.5, method=method)
    assert voroprune.read(tmp_path / "n.lance").ids.tolist() == ["new"]
    output = open_target(tmp_path / "copy.lance", open_store(tmp_path / "s.lance"))
    output.save([grown.replaced(members=grown.members if method == "ward" else None)], False)
    copy = target._conn.open_table("copy")
    assert copy.count_rows("token_ids IS NULL") == 1
    assert copy.count_rows("members IS NULL") == (0 if method == "ward" else 21)


@pytest.mark.filterwarnings("ignore:optimize")
def test_the_record_outlives_what_lancedb_does_to_the_table(lancedb, target, sample, tmp_path):
    record = (tmp_path / "s.lance" / RECORD).read_bytes()
    target.add([{"id": "new", "vectors": sample[0][20].tolist()}])
    with pytest.raises(InputError, match="1 of its documents came in after"):
        voroprune.write(sample[0][:3], tmp_path / "s.lance", overwrite=True)
    target.delete("id = 'new'")
    target.create_index("vectors", config=lancedb.index.IvfFlat("cosine"))
    target.optimize(cleanup_older_than=timedelta(0), delete_unverified=True)
    assert len(target.list_versions()) == 1
    assert open_store(tmp_path / "s.lance").record() == record
    assert target.search(sample[0][4].astype("f4")).to_list()[0]["id"] == sample[0].ids[4]
    target.add_columns({"note": "'years of work'"})
    with pytest.raises(InputError, match="column 'note' came in after"):
        voroprune.write(sample[0][:3], tmp_path / "s.lance", overwrite=True)
    target.drop_columns(["note"])
    voroprune.write(sample[0][:3], tmp_path / "s.lance", overwrite=True)
    assert record_of(open_store(tmp_path / "s.lance")).documents == 3


def test_a_table_of_somebody_else_is_never_replaced(lancedb, tmp_path):
    table = lancedb.connect(tmp_path).create_table("t", table_of(random_docs([4, 4])))
    with pytest.raises(InputError, match="nothing shows that voroprune wrote it"):
        voroprune.write(random_docs([3]), tmp_path / "t.lance", overwrite=True)
    assert table.to_arrow()["id"].to_pylist() == [0, 1]


def test_a_record_that_came_in_with_a_parquet_file_goes_no_further(lancedb, tmp_path):
    data = table_of(random_docs([4])).replace_schema_metadata({"voroprune.record": "", "a": "b"})
    lancedb.connect(tmp_path).create_table("t", data)
    voroprune.write(tmp_path / "t.lance", tmp_path / "s.lance")
    assert lancedb.connect(tmp_path).open_table("s").schema.metadata == {b"a": b"b"}


def test_the_printed_line_adds_documents(target, sample, tmp_path):
    new, rows = sample[0][20:22], [{"id": "a"}, {"id": "b"}]
    names = {"voroprune": voroprune, "table": target, "rows": rows, "embeddings": list(new)}
    exec(open_target(tmp_path / "s.lance").how_to_add(), names)
    added = voroprune.read(tmp_path / "s.lance")[20:]
    assert_same(added, voroprune.shrink(new, profile=tmp_path / "s.lance"))
    assert 0 < len(added.vectors) < len(new.vectors) / 2
    assert added.ids.tolist() == ["a", "b"]
