"""Odd but ordinary input, on which a default could be wrong without a word."""

import errno
import subprocess
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import assert_same, random_docs

import voroprune
from voroprune import Collection, InputError


@pytest.mark.parametrize("change", ["one long", "one far too long", "rounded", "scaled"])
def test_nearly_unit_vectors_stay_unit(sample, change, method):
    docs = sample[0][:40]
    vectors = docs.vectors.astype("f4")
    if change.startswith("one"):
        vectors[7] *= 1.011 if change == "one long" else 2
    else:
        vectors = np.round(vectors * 127) / 127 if change == "rounded" else 1.2 * vectors
    small = voroprune.shrink(Collection(vectors, docs.lengths), keep=0.25, method=method)
    if method == "voronoi":
        assert "as in the source" in str(small.report)
    elif change == "scaled":
        assert "search by dot product only" in str(small.report)
    else:
        assert "cosine or dot product" in str(small.report)
        np.testing.assert_allclose(np.linalg.norm(small.vectors, axis=1), 1, atol=0.011)


@pytest.mark.parametrize("name", ["docs.npz", "docs.parquet"])
def test_columns_that_repeat_the_layout_are_rewritten(sample, tmp_path, small_shards, name):
    docs = sample[0][:90]
    columns = {"doclens": docs.lengths, "offsets": docs.offsets[:-1], "stops": docs.offsets[1:]}
    others = {"original_length": docs.lengths, "nearly": docs.lengths + (np.arange(90) == 80)}
    voroprune.write(docs.replaced(columns=columns | others), tmp_path / name)
    small = voroprune.shrink(tmp_path / name, tmp_path / f"small-{name}", keep=0.25, method="ward")
    columns = {"doclens": small.lengths, "offsets": small.offsets[:-1], "stops": small.offsets[1:]}
    for column, expected in (columns | others).items():
        assert small.columns[column].tolist() == expected.tolist()
    assert "Rewritten for the new lengths: 'doclens', 'offsets', 'stops'" in str(small.report)


def test_a_masked_array_hides_its_rows():
    batch = np.stack(random_docs([6, 6]))
    hidden = np.arange(6) >= np.array([[4], [5]])
    masked = np.ma.array(batch, mask=np.broadcast_to(hidden[..., None], batch.shape).copy())
    expected = voroprune.shrink([batch[0, :4], batch[1, :5]], keep=0.5)
    for docs in (masked, list(masked), iter(masked), Collection(masked.reshape(12, 16), [6, 6])):
        assert_same(voroprune.shrink(docs, keep=0.5), expected)
    masked[1, 0, 3] = np.ma.masked
    with pytest.raises(InputError, match="hides only part of a vector"):
        voroprune.shrink(masked, keep=0.5)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, list, "file", "after floats"])
def test_integers_are_never_taken_for_coordinates(tmp_path, kind):
    docs = [np.packbits(doc > 0, axis=1).view(np.int8) for doc in random_docs([5, 5], 128)]
    np.savez(tmp_path / "bits.npz", vectors=np.vstack(docs), lengths=[5, 5])
    given = {list: [doc.tolist() for doc in docs], "file": tmp_path / "bits.npz"}
    given["after floats"] = [*random_docs([5]), docs[0]]
    with pytest.raises(InputError, match="may be packed bits") as caught:
        voroprune.shrink(given.get(kind) or [doc.view(kind) for doc in docs], keep=0.5)
    assert "convert" not in str(caught.value)


def test_a_vocabulary_that_no_method_would_read_is_refused():
    with pytest.raises(InputError, match="vocabulary does not apply"):
        voroprune.shrink(random_docs([5]), keep=0.5, vocabulary="vocab.txt")


@pytest.mark.parametrize("name", ["small.npz", "small", "small.parquet"])
def test_one_long_id_does_not_widen_the_others(tmp_path, monkeypatch, name):
    count = 20_000
    monkeypatch.setattr("voroprune.stores.base.SHARD_VALUES", count)
    ids = [f"d{number}" for number in range(count)]
    ids[12_345] = "é" * 2000
    rows = pa.FixedSizeListArray.from_arrays(pa.array(np.ones(2 * count, "f4")), 2)
    vectors = pa.ListArray.from_arrays(np.arange(count + 1, dtype="i4"), rows)
    pq.write_table(pa.table({"id": ids, "title": ids, "vectors": vectors}), tmp_path / "in.parquet")
    voroprune.shrink(random_docs([3]), keep=0.5, method="first-k")  # its imports take memory too
    tracemalloc.start()
    voroprune.shrink(tmp_path / "in.parquet", tmp_path / "middle.npz", keep=0.5, method="first-k")
    voroprune.write(tmp_path / "middle.npz", tmp_path / name)
    small, peak = voroprune.read(tmp_path / name), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert small.ids.tolist() == small.columns["title"].tolist() == ids
    assert max(peak / 30, (tmp_path / "middle.npz").stat().st_size) < 1_500_000  # of 160 MB
    with pytest.raises(InputError, match="'d7' occurs more than once"):
        voroprune.shrink(small.replaced(ids=[*ids[:-1], "d7"]), keep=0.5)


@pytest.mark.parametrize("ids", [[1, 2**63 + 1], [-1, 2**63 + 1], [1, 2**70 + 1]])
@pytest.mark.parametrize("name", ["small.npz", "small.parquet"])
def test_huge_ids_keep_every_digit(tmp_path, ids, name):
    docs = dict(zip(ids, random_docs([4, 4]), strict=True))
    assert list(map(int, voroprune.shrink(docs, tmp_path / name, keep=0.5).ids.tolist())) == ids


def test_a_full_disk_at_the_profile_says_what_is_left(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(
        OSError, match=r"p: the profile was not saved \(No space.*small is complete"
    ):
        voroprune.shrink(
            random_docs([5]), tmp_path / "small", keep=0.5, save_profile=tmp_path / "p"
        )
    assert [path.name for path in tmp_path.iterdir()] == ["small"]


def test_a_reader_that_has_left_is_no_error(tmp_path):
    voroprune.write(random_docs([5]), tmp_path / "docs.npz")
    command = [sys.executable, "-m", "voroprune", "info", tmp_path / "docs.npz"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("values", [[b"a\0b", b"c"], [b"a\0", b"\0\0"], ["a\0b", "c"]])
def test_a_zero_byte_in_a_column_cuts_nothing_off(tmp_path, values):
    docs = Collection(np.ones((2, 2)), [1, 1], columns={"blob": values})
    voroprune.write(docs, tmp_path / "docs.parquet")
    assert pq.read_table(tmp_path / "docs.parquet")["blob"].to_pylist() == values
