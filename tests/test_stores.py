import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import assert_same, random_docs

import voroprune
from voroprune import Collection, InputError
from voroprune.stores import write_store

NAMES = ["data.npz", "data", "data.parquet"]


def rich_collection(dtype="f4"):
    lengths = [9, 0, 14, 6]
    return Collection(
        np.concatenate(random_docs(lengths, dtype=dtype)),
        lengths,
        ["a", "", "naïve,\n<b>", "007"],
        {
            "token_ids": np.arange(29, dtype="i4") + 100,
            "spans": np.arange(58).reshape(29, 2),
            "tokens": np.array(["t" * (i + 1) for i in range(29)]),
        },
        {"year": np.array([1999, 2000, 2001, 2002]), "title": np.array(["w", "xx", "y", "zzz"])},
        {"model": np.array("colbert")},
    )


def listed(data):
    return data.tolist() if isinstance(data, np.ndarray) else data.to_pylist()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("voroprune.core.collection.BATCH_VALUES", 160)
    monkeypatch.setattr("voroprune.stores.parquet.BATCH_VALUES", 160)


@pytest.mark.parametrize("dtype", ["f2", "f8"])
@pytest.mark.parametrize("first", NAMES)
@pytest.mark.parametrize("second", NAMES)
def test_converting_loses_nothing(tmp_path, first, second, dtype):
    docs = rich_collection(dtype)
    voroprune.write(docs, tmp_path / "1" / first)
    voroprune.write(tmp_path / "1" / first, tmp_path / "2" / second)
    copy = voroprune.read(tmp_path / "2" / second)
    assert_same(copy, docs)
    assert (copy.vectors.dtype, copy.ids.tolist()) == (dtype, docs.ids.tolist())
    for part in ("token_data", "columns", "metadata"):
        actual, expected = (
            {k: listed(v) for k, v in getattr(c, part).items()} for c in (copy, docs)
        )
        assert actual == expected


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("docs", [[], [np.empty((0, 4), "f4")]])
def test_a_collection_without_vectors_is_stored(tmp_path, name, docs):
    voroprune.write(docs, tmp_path / name)
    assert voroprune.read(tmp_path / name).lengths.tolist() == [0] * len(docs)


@pytest.mark.parametrize("name", NAMES)
def test_shrinking_a_file_keeps_everything_aligned(tmp_path, name, method):
    docs, source, target = rich_collection(), tmp_path / "1" / name, tmp_path / "2" / name
    voroprune.write(docs, source)
    before = snapshot(source.parent)
    result = voroprune.shrink(source, target, keep=0.4, method=method)
    expected, small = voroprune.shrink(docs, keep=0.4, method=method), voroprune.read(target)
    assert snapshot(source.parent) == before
    assert_same(small, expected)
    assert_same(result, expected)
    assert_same(small.members or [], expected.members or [])
    rows = small.positions.values + np.repeat(docs.offsets[:-1], small.lengths)
    for key, data in docs.token_data.items():
        assert listed(small.token_data[key]) == data[rows].tolist()
    assert listed(small.columns["title"]) == ["w", "xx", "y", "zzz"]
    assert result.report.disk_bytes_after == sum(
        len(content or b"") for content in snapshot(target.parent).values()
    )
    assert (result.report.bytes_before, result.report.bytes_after) == (29 * 64, 12 * 64)


def test_numpy_and_pyarrow_read_what_we_write(tmp_path):
    docs = rich_collection()
    for name in NAMES:
        voroprune.write(docs, tmp_path / name)
    with np.load(tmp_path / "data.npz") as arrays:
        assert np.array_equal(arrays["vectors"], docs.vectors)
        assert arrays["ids"].tolist() == docs.ids.tolist()
    assert np.array_equal(np.load(tmp_path / "data/vectors.npy", mmap_mode="r"), docs.vectors)
    table = pq.read_table(tmp_path / "data.parquet")
    assert table.schema.field("vectors").type == pa.list_(pa.list_(pa.float32(), 16))
    assert table["vectors"].to_pylist() == [doc.tolist() for doc in docs]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("arrange", [np.asarray, np.asfortranarray, lambda a: a.astype(">f4")])
def test_what_numpy_writes_is_read(tmp_path, save, arrange):
    docs = rich_collection()
    save(tmp_path / "in.npz", vectors=arrange(docs.vectors), lengths=docs.lengths.astype("u1"))
    copy = voroprune.read(tmp_path / "in.npz")
    assert_same(copy, docs)
    assert copy.ids.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.list_(pa.float32())), pa.large_list(pa.list_(pa.float32(), 16))]
)
def test_a_parquet_folder_stays_one_and_keeps_its_columns(tmp_path, kind):
    docs = random_docs([6, 0, 9, 4])
    table = pa.table(
        {
            "id": pa.array([7, 3, 9, 1], pa.int32()),
            "vectors": pa.array([doc.tolist() or None for doc in docs], kind),
            "tags": [["x"] * 6, [], None, ["y", "z"]],
            "about": [{"n": 1}, None, {"n": 3}, {"n": 4}],
            "marks": [[{"at": i} for i in range(len(doc))] for doc in docs],
        }
    )
    (tmp_path / "in").mkdir()
    (tmp_path / "in/_SUCCESS").touch()
    pq.write_table(table[:2], tmp_path / "in/a.parquet")
    pq.write_table(table[2:], tmp_path / "in/b.parquet")
    voroprune.shrink(tmp_path / "in", tmp_path / "out", keep=0.5, method="voronoi")
    out = pq.read_table(tmp_path / "out")
    assert out.select(["id", "tags", "about"]).equals(table.select(["id", "tags", "about"]))
    for row, doc in zip(out.to_pylist(), docs, strict=True):
        assert row["vectors"] == doc[row["kept_positions"]].tolist()
        assert [mark["at"] for mark in row["marks"]] == row["kept_positions"]
    with pytest.raises(InputError, match=r"write a \.parquet target"):
        voroprune.write(tmp_path / "in", tmp_path / "out.npz")
    assert not (tmp_path / "out.npz").exists()


def test_hive_partitions_become_columns(tmp_path):
    vectors = [doc.tolist() for doc in random_docs([2, 3, 4])]
    table = pa.table({"id": ["a", "b", "c"], "vectors": vectors, "lang": ["de", "en/US", "de"]})
    pq.write_to_dataset(table, tmp_path / "in", ["lang"])
    docs = voroprune.read(tmp_path / "in")
    assert dict(zip(docs.ids, listed(docs.columns["lang"]), strict=True)) == {
        "a": "de",
        "b": "en/US",
        "c": "de",
    }


@pytest.mark.parametrize("name", NAMES)
def test_a_failed_write_leaves_the_old_target(tmp_path, name):
    def failing():
        yield rich_collection("f2")
        raise OSError("disk full")

    voroprune.write(rich_collection(), tmp_path / name)
    before = snapshot(tmp_path)
    with pytest.raises(OSError, match="disk full"):
        write_store(failing(), tmp_path / name, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", NAMES)
def test_a_target_is_replaced_only_on_request(tmp_path, name):
    voroprune.write(rich_collection(), tmp_path / name)
    with pytest.raises(InputError, match="it exists"):
        voroprune.write(random_docs([3]), tmp_path / name)
    voroprune.write(random_docs([3]), tmp_path / name, overwrite=True)
    assert voroprune.read(tmp_path / name).lengths.tolist() == [3]
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("stranger", ["thesis.tex", "weights.npy", "sub/data.parquet"])
def test_a_folder_of_other_things_is_never_replaced(tmp_path, stranger):
    (tmp_path / stranger).parent.mkdir(exist_ok=True)
    (tmp_path / stranger).write_text("years of work")
    with pytest.raises(InputError, match="this output would not hold"):
        voroprune.write(random_docs([3]), tmp_path, overwrite=True)
    assert (tmp_path / stranger).exists()


@pytest.mark.parametrize("target", ["a/data", "a/data/", "a/../a/data", "link", "a/data/in", "a"])
def test_the_source_is_never_the_target(tmp_path, target):
    voroprune.write(rich_collection(), tmp_path / "a/data")
    (tmp_path / "link").symlink_to(tmp_path / "a/data")
    with pytest.raises(InputError, match="must lie apart"):
        voroprune.shrink(tmp_path / "a/data", f"{tmp_path}/{target}", keep=0.5, overwrite=True)


def test_a_pickle_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    np.savez(tmp_path / "in.npz", vectors=np.ones((1, 2)), lengths=[1], ids=np.array([Trap()]))
    with pytest.raises(InputError, match="'ids' is a pickled object array"):
        voroprune.read(tmp_path / "in.npz")
    assert not (tmp_path / "sprung").exists()


def test_a_column_name_cannot_leave_the_target(tmp_path):
    docs = Collection(np.ones((2, 2)), [2], columns={"../../up": np.ones(1)})
    with pytest.raises(InputError, match="cannot name an array file"):
        voroprune.write(docs, tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["data.npz", "data/vectors.npy", "data.parquet"])
def test_a_file_cut_anywhere_is_refused_by_name(tmp_path, name):
    source = tmp_path / name.split("/")[0]
    voroprune.write(rich_collection(), source)
    whole = (tmp_path / name).read_bytes()
    for size in [*range(0, len(whole), 61), len(whole) - 1]:
        (tmp_path / name).write_bytes(whole[:size])
        with pytest.raises(InputError, match=source.name):
            voroprune.read(source)


@pytest.mark.parametrize("name", ["data.npz", "data.parquet"])
def test_a_changed_byte_in_the_vectors_is_noticed(tmp_path, name):
    docs = rich_collection()
    voroprune.write(docs, tmp_path / name)
    content = bytearray((tmp_path / name).read_bytes())
    content[content.index(docs.vectors[20].tobytes())] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        voroprune.read(tmp_path / name)


def test_a_result_never_loads_what_a_later_run_wrote(tmp_path):
    first = voroprune.shrink(random_docs([20]), tmp_path / "out.npz", keep=0.5)
    voroprune.shrink(random_docs([20]), tmp_path / "out.npz", keep=0.1, overwrite=True)
    with pytest.raises(InputError, match="replaced since"):
        first[0]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    voroprune.write(random_docs([4]), "~/in.npz")
    assert len(voroprune.shrink("~/in.npz", "~/out.npz", keep=0.5)[0]) == 2
    assert (tmp_path / "out.npz").exists()


def test_a_box_that_is_as_long_as_every_document_is_not_cut(tmp_path):
    vectors = [doc.tolist() for doc in random_docs([4, 4])]
    pq.write_table(
        pa.table({"vectors": vectors, "box": [[1, 2, 3, 4]] * 2}), tmp_path / "in.parquet"
    )
    small = voroprune.shrink(tmp_path / "in.parquet", keep=0.5)
    assert listed(small.columns["box"]) == [[1, 2, 3, 4]] * 2
    assert "Copied unchanged: 'box'." in small.report.notes


def test_offsets_do_not_outlive_the_lengths_they_describe(tmp_path):
    np.savez(tmp_path / "in.npz", vectors=np.eye(6), lengths=[2, 4], offsets=[0, 2, 6])
    assert voroprune.shrink(tmp_path / "in.npz", keep=0.5).metadata == {}


def test_parts_whose_types_were_inferred_apart_are_read_together(tmp_path):
    for name, title in (("a", None), ("b", "text")):
        table = pa.table({"id": [name], "vectors": [[[1.0, 2.0]]], "title": [title]})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    assert listed(voroprune.read(tmp_path).columns["title"]) == [None, "text"]
