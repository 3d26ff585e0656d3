"""Tables that LanceDB builds, and then searches and updates after shrinking."""

import numpy as np
import pyarrow as pa
import pytest
from plaid_files import contents

import voroprune
from voroprune import InputError

COUNT = 40


@pytest.fixture
def lancedb(require):
    return require("lancedb")


def rows(docs, numbers, kind="float32"):
    vectors = [None if number == 2 else docs[number].astype("f4").tolist() for number in numbers]
    columns = {
        "key": numbers,
        "text": [f"word{number} <b>" for number in numbers],
        "tokens": pa.array(vectors, pa.list_(pa.list_(pa.float32(), 128))).cast(
            pa.list_(pa.list_(pa.type_for_alias(kind), 128))
        ),
        "extra": [{"tags": ["a"] * (number % 3)} if number % 2 else None for number in numbers],
    }
    return pa.table(columns, metadata={"owner": "me"})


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
    assert np.linalg.norm(voroprune.shrink(tmp_path / "db", keep=0.5).vectors, axis=1).min() > 2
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
