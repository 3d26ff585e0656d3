import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_same, random_docs

import voroprune
from voroprune.core.ragged import Ragged
from voroprune.pipeline.budget import Budget, Removals


@given(
    st.lists(st.lists(st.sampled_from([0, 0.25, 1, 3]), max_size=9), min_size=1, max_size=8),
    st.integers(0, 70),
    st.integers(1, 3),
    st.sampled_from([None, 3, 6]),
)
def test_the_cut_makes_the_cheapest_removals_one_by_one(steps, total, floor, cap):
    costs = [np.array([*sorted(row)[:-1], np.inf][: len(row)]) for row in steps]
    digests = np.random.default_rng(total).permutation(len(costs)).astype(np.uint64) << 60
    counts = [min(len(row), cap or 99) for row in costs]
    while sum(counts) > total and max(counts) > floor:
        open_ = [i for i, count in enumerate(counts) if count > floor]
        counts[min(open_, key=lambda i: (costs[i][-counts[i]], digests[i]))] -= 1

    budget = Budget(min_per_doc=floor, max_per_doc=cap)
    removals = Removals(Ragged.of(costs, np.float32), digests, budget, 0)
    assert removals.counts(removals.cut_for(total)).tolist() == counts


@pytest.mark.parametrize("keep", [0.9, 0.5, 0.333, 0.1])
def test_the_share_is_exact_over_the_corpus(sample, method, keep):
    docs = sample[0][:40]
    small = voroprune.shrink(docs, keep=keep, method=method)
    assert len(small.vectors) == int(keep * len(docs.vectors) + 0.5)
    assert np.ptp(small.lengths / docs.lengths) > 0.02
    assert small.report.budget_met


def test_the_paper_removes_the_lowest_errors_of_the_whole_corpus(sample):
    docs = sample[0][:30]
    ranking = voroprune.rank(docs)
    small = voroprune.shrink(docs, keep=0.3, method="voronoi")
    threshold = np.sort(ranking.errors.values)[-len(small.vectors)]
    for i, doc in enumerate(docs):
        kept = np.sort(ranking.order[i][ranking.errors[i] >= threshold])
        assert np.array_equal(small.positions[i], kept)
        assert np.array_equal(small[i], doc[kept])


def test_the_share_is_exact_when_every_cost_ties(method):
    docs = [np.tile(row, (10, 1)) for row in random_docs([7])[0]]
    assert len(voroprune.shrink(docs, keep=0.5, method=method).vectors) == 35


def test_identical_documents_are_cut_alike_and_stay_within_the_budget(method):
    small = voroprune.shrink(random_docs([10]) * 4, keep=0.37, method=method)
    assert small.lengths.tolist() == [3, 3, 3, 3]


def test_a_share_of_each_document(method):
    small = voroprune.shrink(random_docs([40, 0, 10, 3]), keep=0.25, per_doc=True, method=method)
    assert small.lengths.tolist() == [10, 0, 3, 1]


def test_floor_and_cap_leave_the_share_exact(method):
    docs = random_docs([100, 60, 12, 3, 25])
    small = voroprune.shrink(docs, keep=0.25, min_per_doc=9, max_per_doc=14, method=method)
    assert small.lengths.sum() == 50
    assert small.lengths[3] == 3
    assert set(np.delete(small.lengths, 3)) <= set(range(9, 15))


def test_a_cap_that_undercuts_the_share_is_reported():
    report = voroprune.shrink(random_docs([40, 40]), keep=0.5, max_per_doc=5).report
    assert not report.budget_met
    assert "max_per_doc leaves only 10" in report.notes[0]


def test_protected_tokens_stay_as_they_are(method):
    docs = random_docs([30, 2, 18])
    small = voroprune.shrink(docs, keep=0.24, protect=3, method=method)
    assert len(small.vectors) == 12
    assert_same([doc[:3] for doc in small], [doc[:3] for doc in docs])


def test_the_report_gives_mean_error_on_fresh_probes(sample, method):
    docs = [doc.astype("f4") for doc in sample[0][:25]]
    small = voroprune.shrink(docs, keep=0.3, method=method)
    assert small.report.mean_error == pytest.approx(reference.mean_error(docs, small), rel=0.03)


def test_mean_error_is_not_measured_on_the_probes_that_chose_the_tokens():
    docs = random_docs([60] * 5)
    small = voroprune.shrink(docs, keep=0.5, method="voronoi", probes=10)
    assert small.report.mean_error == pytest.approx(reference.mean_error(docs, small), rel=0.05)


@pytest.mark.parametrize("bound", [0.004, 0.02])
def test_an_error_bound_holds_and_is_nearly_used_up(sample, method, bound):
    docs = [doc.astype("f4") for doc in sample[0][:40]]
    small = voroprune.shrink(docs, max_error=bound, method=method)
    assert 0.85 * bound < reference.mean_error(docs, small) <= bound
    assert small.report.mean_error <= bound


def test_an_error_bound_holds_beyond_the_sample(sample, monkeypatch):
    monkeypatch.setattr("voroprune.pipeline.survey._SAMPLE_DOCUMENTS", 60)
    docs = [doc.astype("f4") for doc in sample[0]]
    small = voroprune.shrink(docs, max_error=0.01, method="voronoi")
    assert 0.007 < reference.mean_error(docs, small, 4000) <= 0.01


def test_a_target_that_comes_out_too_large_is_written_again(sample, tmp_path, rng, monkeypatch):
    """The sample has no empty documents, so the estimate misses the large value in this one."""
    docs = voroprune.read([*sample[0][:60], sample[0][0][:0]])
    blobs = [b""] * 60 + [rng.bytes(80_000)]
    docs = voroprune.Collection(docs.vectors, docs.lengths, columns={"blob": pa.array(blobs)})
    sizes, close = [], pq.ParquetWriter.close

    def measured_close(writer):
        was_open = writer.is_open
        close(writer)
        if was_open and pq.read_metadata(writer.where).num_rows == len(docs):
            sizes.append(writer.where.stat().st_size)

    monkeypatch.setattr(pq.ParquetWriter, "close", measured_close)
    target = tmp_path / "small.parquet"
    small = voroprune.shrink(docs, target, size=500_000, method="ward")
    first, second = sizes
    assert first > 560_000
    assert 430_000 < second == target.stat().st_size <= 500_000
    assert small.report.vectors_after == len(voroprune.read(target).vectors)
    assert pq.read_table(target)["blob"].to_pylist() == blobs
    assert list(tmp_path.iterdir()) == [target]


def test_no_error_at_all_removes_only_copies():
    docs = [doc[[0, 1, 1, 2, 0]] for doc in random_docs([3, 3])]
    assert voroprune.shrink(docs, max_error=0, method="voronoi").lengths.tolist() == [3, 3]


def test_a_cap_that_breaks_the_error_bound_is_reported(method):
    report = voroprune.shrink(
        random_docs([30]), max_error=1e-4, max_per_doc=2, method=method
    ).report
    assert not report.budget_met
    assert "max_per_doc" in report.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give a budget"),
        ({"keep": 0}, "above 0"),
        ({"keep": 25}, "0.25 keeps a quarter"),
        ({"keep": float("nan")}, "keep must be"),
        ({"keep": "half"}, "keep must be"),
        ({"keep": 0.5, "max_error": 0.1}, "give one"),
        ({"max_error": -1}, "max_error must be"),
        ({"max_error": 0.1, "per_doc": True}, "give keep"),
        ({"keep": 0.5, "min_per_doc": 0}, "min_per_doc must be"),
        ({"keep": 0.5, "min_per_doc": 5, "max_per_doc": 4}, "max_per_doc is below"),
        ({"keep": 0.5, "protect": 5, "max_per_doc": 4}, "max_per_doc is below"),
        ({"keep": 0.5, "protect": -1}, "protect must be"),
        ({"keep": 0.5, "method": "best"}, "no method 'best'"),
        ({"keep": 0.5, "method": "voronoi", "norms": "free"}, "norms does not apply"),
        ({"keep": 0.5, "method": "voronoi", "step_size": 0}, "step_size must be"),
        ({"keep": 0.5, "method": "voronoi", "probes": 0}, "probes must be"),
        ({"keep": 0.5, "probes": np.ones((9, 3))}, "width 16.*probes 3"),
        ({"keep": 0.5, "probes": np.full((9, 16), np.nan)}, "finite"),
        ({"keep": 0.5, "threads": 0}, "threads must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(voroprune.InputError, match=message):
        voroprune.shrink(random_docs([10]), **options)
