"""Parquet targets that users add to, and the record that they carry."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import assert_same, random_docs

import voroprune
from voroprune import Collection, InputError
from voroprune.stores import open_store
from voroprune.stores.base import record_of
from voroprune.stores.parquet import write_parquet
from voroprune.stores.record import Record

NEW = random_docs([3, 2], dtype="f2")


def add(path, docs=NEW, **columns):
    path.parent.mkdir(exist_ok=True, parents=True)
    pq.write_table(pa.table({"vectors": [doc.tolist() for doc in docs], **columns}), path)


def shrunk_folder(tmp_path, ids=None):
    token_data = {"token_ids": np.arange(18), "words": np.array(list("abcdefghijklmnopqr"))}
    vectors, about = random_docs([18], dtype="f2")[0], {"model": np.array("m")}
    docs = Collection(vectors, [8, 10], ids, token_data, {"title": ["x", "y"]}, about)
    voroprune.write(docs, tmp_path / "full/docs.parquet")
    voroprune.shrink(tmp_path / "full", tmp_path / "small", keep=0.5, method="ward")
    return tmp_path / "small"


@pytest.mark.parametrize("name", ["part-1.parquet", "0a1b.parquet", "lang=de/more.parquet"])
def test_a_part_with_only_ids_and_vectors_is_read(tmp_path, name):
    folder = shrunk_folder(tmp_path, ["a", "b"])
    before, record = voroprune.read(folder), open_store(folder).record()
    add(folder / name, id=["c", "d"], year=[1, 2])
    grown = voroprune.read(folder)
    assert_same(grown, [*before, *NEW])
    assert (grown.ids.tolist(), grown.vectors.dtype) == (list("abcd"), "f2")
    assert_same(grown.positions, [*before.positions, np.arange(3), np.arange(2)])
    assert_same(grown.members, [*before.members, np.arange(3), np.arange(2)])
    assert grown.token_data["token_ids"].to_pylist() == [
        *before.token_data["token_ids"],
        *[None] * 5,
    ]
    assert (open_store(folder).record(), grown.metadata) == (record, before.metadata)

    voroprune.write(folder, tmp_path / "copy.parquet")
    copy = pq.read_table(tmp_path / "copy.parquet").to_pydict()
    assert (copy["title"], copy["year"]) == (["x", "y", None, None], [None, None, 1, 2])
    assert copy["token_ids"][2:] == copy["words"][2:] == [None, None]
    with pytest.raises(InputError, match="would delete"):
        voroprune.shrink(tmp_path / "full", folder, keep=0.5, overwrite=True)


def test_token_data_with_a_gap_stays_aligned(tmp_path):
    docs = random_docs([2, 9, 10])
    add(tmp_path / "in.parquet", docs, places=[None, list(range(9)), list(range(10))])
    voroprune.shrink(tmp_path / "in.parquet", tmp_path / "out.parquet", keep=0.5, method="voronoi")
    out = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert out["places"] == [None, *out["kept_positions"][1:]]


def test_parts_without_ids_count_on_from_row_numbers(tmp_path):
    folder = shrunk_folder(tmp_path)
    for number in range(1, 12):
        add(folder / f"part-{number}.parquet", NEW[:1], part=[number])
    grown = voroprune.read(folder)
    assert grown.ids.tolist() == list(range(13))
    assert grown.columns["part"].to_pylist() == [None, None, *range(1, 12)]


@pytest.mark.parametrize(
    ("ids", "name"), [(None, "0a1b"), (None, "part-2"), ([1, 2], "part-1"), (["a", "b"], "part-1")]
)
def test_missing_ids_are_not_guessed(tmp_path, ids, name):
    add(shrunk_folder(tmp_path, ids) / f"{name}.parquet")
    with pytest.raises(InputError, match=f"{name}.parquet: it has no column 'id'"):
        voroprune.read(tmp_path / "small")


def test_a_report_says_where_the_ids_of_several_parts_come_from(tmp_path):
    for name in "ab":
        add(tmp_path / f"{name}.parquet")
    notes = voroprune.shrink(tmp_path, keep=0.5, method="ward").report.notes
    assert any("row numbers" in note for note in notes)


def test_an_added_part_of_another_width_is_named(tmp_path):
    add(shrunk_folder(tmp_path) / "part-1.parquet", [np.eye(3)])
    with pytest.raises(InputError, match=r"part-1\.parquet: document 2 has a vector of width 3"):
        voroprune.read(tmp_path / "small")


@pytest.mark.parametrize(
    "vectors",
    [
        pa.array([[[-3, 77]]], pa.list_(pa.list_(pa.int8(), 2))),
        pa.array([[[253, 77]]]),
        pa.array([[b"ab"]]),
    ],
)
def test_integer_vectors_are_refused_with_no_advice_to_convert_them(tmp_path, vectors):
    pq.write_table(pa.table({"vectors": vectors}), tmp_path / "in.parquet")
    with pytest.raises(InputError, match=r"packed bits .* floats that they were made from"):
        voroprune.read(tmp_path / "in.parquet")


def test_a_file_keeps_its_record_to_itself(tmp_path, rng):
    docs, path = Collection(NEW[0], [3]), tmp_path / "a.parquet"
    most = voroprune.stores.open_target(path).most_marks
    marks = rng.integers(0, 1 << 48, most + 1, dtype=np.uint64)
    content = Record(len(marks), shrunk=marks, profile=rng.bytes(256_000)).to_bytes(most)
    write_parquet([docs], path, lambda: content)
    assert open_store(path).record() == content
    assert voroprune.read(path).metadata == {}
    pq.write_table(pq.read_table(path), tmp_path / "rewritten.parquet")
    assert pq.read_table(tmp_path / "rewritten.parquet").num_rows == 1


def test_the_record_of_an_added_part_is_not_the_folders(tmp_path):
    folder = shrunk_folder(tmp_path)
    write_parquet([Collection(NEW[0], [3], [9])], folder / "a.parquet", lambda: b"other")
    assert record_of(open_store(folder)).documents == 2
