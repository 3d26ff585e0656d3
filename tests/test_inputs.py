"""Inputs of every form, and those that have broken other multi-vector tools."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import assert_same, random_docs
from threadpoolctl import threadpool_info, threadpool_limits

import voroprune
from voroprune import Collection, InputError


def test_an_empty_document_keeps_its_slot(method):
    a, b, c = random_docs([5, 0, 7])
    small = voroprune.shrink({"a": a, "b": b, "c": c}, keep=0.5, per_doc=True, method=method)
    assert small.ids.tolist() == ["a", "b", "c"]
    assert [doc.shape for doc in small] == [(3, 16), (0, 16), (4, 16)]


@pytest.mark.parametrize("docs", [[], [np.empty((0, 4), "f4")], [np.zeros((3, 4), "f4"), []]])
@pytest.mark.parametrize("budget", [{"keep": 0.5}, {"max_error": 0.1}])
def test_a_collection_without_vectors(method, docs, budget):
    small = voroprune.shrink(docs, method=method, **budget)
    assert (len(small), len(small.vectors), small.report.mean_error) == (len(docs), 0, 0)


def test_a_budget_below_one_vector_each_is_missed_and_reported(method):
    small = voroprune.shrink(random_docs([1, 2, 3]), keep=0.1, method=method)
    assert small.lengths.tolist() == [1, 1, 1]
    assert not small.report.budget_met
    assert "budget was missed" in str(small.report)


def test_padding_is_not_counted_kept_or_averaged_in(method):
    (doc,) = random_docs([6])
    small = voroprune.shrink([np.pad(doc, ((0, 4), (0, 0)))], keep=0.5, method=method)
    assert (small.report.vectors_before, len(small[0])) == (6, 3)
    assert_same(small, voroprune.shrink([doc], keep=0.5, method=method))


def test_left_and_right_padding_protect_the_same_token(method):
    (doc,) = random_docs([12])
    left, right = (
        voroprune.shrink([np.pad(doc, (sides, (0, 0)))], keep=0.25, protect=1, method=method)
        for sides in ((5, 0), (0, 5))
    )
    assert_same(left, right)
    assert np.array_equal(left[0][0], doc[0])
    assert np.array_equal(left.positions[0], right.positions[0] + 5)


def test_batch_size_threads_and_order_are_not_inputs(sample, method, monkeypatch, rng):
    monkeypatch.setattr("voroprune.pipeline.survey._SAMPLE_DOCUMENTS", 12)
    docs = [doc[:30] for doc in sample[0][:19]] + [sample[0][0][:30]]
    expected = voroprune.shrink(docs, keep=0.3, method=method, threads=1)
    for size, threads in ((1, 2), (7, 5), (20, 1)):
        monkeypatch.setattr("voroprune.core.collection.BATCH_VALUES", size * 30 * 128)
        order = rng.permutation(20)
        small = voroprune.shrink([docs[i] for i in order], keep=0.3, method=method, threads=threads)
        assert_same(small, [expected[i] for i in order])
        assert small.report.mean_error == expected.report.mean_error


def test_bfloat16_tensors_come_back_as_float32(require, method):
    torch = require("torch")
    tensors = [torch.tensor(doc, requires_grad=True).bfloat16() for doc in random_docs([9, 14])]
    small = voroprune.shrink(tensors, keep=0.5, method=method)
    widened = [tensor.detach().float().numpy() for tensor in tensors]
    assert small.vectors.dtype == np.float32
    assert_same(small, voroprune.shrink(widened, keep=0.5, method=method))
    batch = torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=7)
    mask = torch.arange(14) < torch.tensor([[9], [14]])
    assert_same(
        small,
        voroprune.shrink(batch, mask=mask.long(), ids=torch.arange(2), keep=0.5, method=method),
    )


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_float_type_is_kept(method, dtype):
    small = voroprune.shrink(random_docs([9], dtype=dtype), keep=0.5, method=method)
    assert small.vectors.dtype == dtype


def test_a_list_of_mixed_float_types_takes_the_widest():
    docs = random_docs([4], dtype="f2") + random_docs([5], dtype="f4")
    assert voroprune.read(docs).vectors.dtype == np.float32
    assert_same(voroprune.read(docs), docs)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_or_infinity_names_the_document(tmp_path, dtype, value):
    docs = random_docs([4, 5, 6], dtype=dtype)
    docs[1][3, 2] = value
    with pytest.raises(InputError, match="document 'b' has NaN or infinity in row 3"):
        voroprune.shrink(docs, tmp_path / "out.npz", ids=["a", "b", "c"], keep=0.5)
    assert not list(tmp_path.iterdir())


def test_one_of_each_duplicate_survives(method):
    (distinct,) = random_docs([3])
    small = voroprune.shrink([distinct[[0, 0, 0, 1, 1, 2]]], keep=0.5, method=method)
    np.testing.assert_allclose(small[0], distinct, atol=1e-6)


def test_every_input_form_gives_the_same_third(method, tmp_path, command):
    (doc,) = random_docs([12])
    junk = np.r_[doc, np.full((3, 16), np.nan, "f4")]
    for name in ("in.npz", "in.parquet", "in"):
        voroprune.write([doc], tmp_path / name)
    expected = voroprune.shrink([doc], keep=1 / 3, method=method)
    assert expected.lengths.tolist() == [4]
    for docs, options in (
        ((doc,), {}),
        (iter([doc]), {}),
        (iter([doc[None]]), {}),
        (doc[None], {}),
        ([np.asfortranarray(doc)], {}),
        (junk[None], {"mask": [np.arange(15) < 12]}),
        (Collection(doc, [12]), {}),
        (tmp_path / "in.npz", {}),
        (tmp_path / "in.parquet", {}),
        (str(tmp_path / "in"), {}),
    ):
        assert_same(voroprune.shrink(docs, keep=1 / 3, method=method, **options), expected)
    assert command("shrink", "in.npz", "out.npz", "--keep", 1 / 3, "--method", method)[0] == 0
    assert_same(voroprune.read("out.npz"), expected)


def test_an_iterator_may_reuse_its_buffer():
    docs = random_docs([5, 5, 5])

    def reusing():
        buffer = np.empty((5, 16), "f4")
        for doc in docs:
            buffer[:] = doc
            yield buffer

    assert_same(voroprune.read(reusing()), docs)


def test_keeping_everything_returns_the_input_and_no_budget_touches_it(method):
    docs = random_docs([8, 20])
    held = Collection(np.concatenate(docs), [8, 20])
    held.vectors.flags.writeable = False
    small = voroprune.shrink(held, keep=1, method=method)
    assert_same(small, docs)
    assert not np.shares_memory(small.vectors, held.vectors)
    voroprune.shrink(held, keep=0.2, method=method)
    voroprune.shrink(docs, keep=0.2, method=method)
    assert_same(docs, random_docs([8, 20]))
    assert held.token_data == {}


def test_a_cap_alone_leaves_short_documents_unchanged(method):
    docs = random_docs([20, 300])
    small = voroprune.shrink(docs, max_per_doc=64, method=method)
    assert small.lengths.tolist() == [20, 64]
    assert np.array_equal(small[0], docs[0])


def test_memory_grows_by_a_few_bytes_a_token(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("voroprune.pipeline.survey._SAMPLE_DOCUMENTS", 20)
    monkeypatch.setattr("voroprune.core.collection.BATCH_VALUES", 1 << 16)
    monkeypatch.setattr("voroprune.stores.base.SHARD_VALUES", 1 << 18)
    monkeypatch.setattr("voroprune.methods.voronoi.greedy.TABLE_BYTES", 1 << 16)

    def peak(count):
        np.save(tmp_path / "in.npy", rng.random((count * 100, 64), "f4"))
        docs = Collection(np.load(tmp_path / "in.npy", mmap_mode="r"), [100] * count)
        tracemalloc.start()
        voroprune.shrink(docs, tmp_path / str(count), keep=0.5, method="voronoi", probes=64)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert (peak(2000) - peak(500)) / 150_000 < 24  # a vector takes 256


def test_thread_settings_are_left_as_they_were(method):
    def run(_):
        small = voroprune.shrink(docs, keep=0.5, method=method)
        return small.report.mean_error, voroprune.evaluate(docs, small, docs)

    docs = random_docs([20] * 6)
    run(0)
    with threadpool_limits(3):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(run, range(8)))
        assert threadpool_info() == before


def test_a_source_that_changes_during_the_run_is_refused():
    class Fickle(list):
        def __iter__(self):
            self[0] = self[0] * 2
            return super().__iter__()

    with pytest.raises(InputError, match="changed during the run"):
        voroprune.shrink(Fickle(random_docs([5])), keep=0.5)


@pytest.mark.parametrize(
    ("docs", "options", "message"),
    [
        (random_docs([3]) + random_docs([3], width=8), {}, "document 1 has width 8"),
        (random_docs([3])[0], {}, r"single document as \[document\]"),
        ([np.ones(4, "f4")], {}, r"document 0 has shape \(4,\)"),
        ([[[1.0, 2.0], [1.0]]], {}, "document 0 has rows of different widths"),
        ([np.ones((3, 4), "i1")], {}, "the vectors are int8"),
        (None, {}, "not NoneType"),
        (random_docs([3, 3]), {"ids": ["a", "a"]}, "the id 'a' occurs more than once"),
        (random_docs([3, 3]), {"ids": ["a"]}, "more documents than the 1 ids"),
        (random_docs([3]), {"ids": [1, 2]}, "2 ids for 1 documents"),
        (random_docs([3]), {"mask": [[1, 1]]}, "mask of document 0"),
        (random_docs([3, 3]), {"mask": [[1, 1, 1]]}, "1 masks for 2 documents"),
        (Collection(np.ones((1, 2)), [1]), {"mask": [[1]]}, "arrays and tensors only"),
    ],
)
def test_bad_documents_are_refused(docs, options, message):
    with pytest.raises(InputError, match=message):
        voroprune.shrink(docs, keep=0.5, **options)


@pytest.mark.parametrize("index", [slice(1, 3), slice(None, None, -2), slice(3, 1), slice(9, None)])
def test_a_collection_slices_like_a_list(index):
    docs = random_docs([2, 0, 3, 1, 4])
    collection = Collection(np.concatenate(docs), [2, 0, 3, 1, 4], list("abcde"))
    assert_same(collection[index], docs[index])
    assert collection[index].ids.tolist() == list("abcde")[index]
    assert np.array_equal(collection[-1], docs[-1])


def test_masks_may_come_in_batches_and_rows_as_pandas_reads_them():
    docs = random_docs([4, 4, 4])
    masks = [np.array([[1, 1, 0, 0], [1, 1, 1, 1]]), np.array([[0, 1, 1, 1]])]
    batches = iter([np.stack(docs[:2]), np.stack(docs[2:])])
    held = voroprune.read(batches, mask=iter(masks)).without_padding()
    assert_same(held, [docs[0][:2], docs[1], docs[2][1:]])
    rows = np.empty(4, object)
    rows[:] = list(docs[0])
    assert_same(voroprune.read([rows]), docs[:1])


def test_a_share_in_the_place_of_the_target_is_refused():
    with pytest.raises(InputError, match="the target must be a string or a Path, not float"):
        voroprune.shrink(random_docs([4]), 0.25)
