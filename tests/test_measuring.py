"""Every way to measure gives the figure of a plain exhaustive search, however things are stored."""

import ir_measures
import numpy as np
import pytest
import reference
from reference import random_docs, unit

import voroprune
from voroprune import Collection, InputError
from voroprune.core.parallel import start_workers
from voroprune.evaluation.baseline import Baseline
from voroprune.evaluation.pseudo import OverlapEstimator

NDCG = "nDCG@10"


def near(rng, vectors, noise):
    return unit(vectors + noise * unit(rng.normal(size=vectors.shape))).astype("f4")


def overlap(queries, docs, small):
    tops = (np.argsort(-reference.maxsim(queries, side), axis=1)[:, :10] for side in (docs, small))
    return np.mean([len({*a} & {*b}) for a, b in zip(*tops, strict=True)]) / 10


def full_ndcgs(docs, queries, qrels, tmp_path, ids=None):
    """nDCG@10 of the full collection, as each interface that measures has it."""
    voroprune.write(docs, path := tmp_path / "docs.npz", overwrite=True)
    given = {"queries": queries, "qrels": qrels, "ids": ids}
    small = voroprune.shrink(path, keep=0.5, method="first-k", **given)
    return [
        voroprune.evaluate(path, small, **given).measures[NDCG].full,
        small.report.measured.measures[NDCG].full,
        voroprune.curve(path, keep=0.5, method="first-k", **given).ndcg,
    ]


def test_documents_from_far_down_that_score_too_high_are_found(rng):
    docs = unit(rng.normal(size=(21_000, 2, 16))).astype("f4")
    queries = [near(rng, np.eye(16)[:1], 0.3) for _ in range(5)]
    small = docs.copy()
    small[np.argsort(docs[:, :, 0].max(axis=1))[:7], 0] = 2 * np.eye(16)[0]
    assert voroprune.evaluate(docs, small, queries).overlap.value == pytest.approx(0.3)


@pytest.fixture
def lifted(rng):
    """The tokens of five documents are far from every query, and their mean is close to all."""
    axis = np.eye(16)[0]
    docs = [near(rng, np.tile(axis, (4, 1)), 1.0) for _ in range(1300)]
    for side in np.eye(16)[1:6]:
        docs.append(near(rng, unit(0.3 * axis + np.outer([1, 1, -1, -1], side)), 0.01))
    return docs, [near(rng, np.tile(axis, (2, 1)), 0.3) for _ in range(40)]


def test_a_budget_is_measured_on_all_documents(lifted):
    docs, queries = lifted
    options = {"keep": 0.25, "method": "ward", "per_doc": True}
    small = voroprune.shrink(docs, queries=queries, **options)
    assert (reference.maxsim(queries, docs).argsort(axis=1)[:, :5] >= 1300).all()
    assert (reference.maxsim(queries, small).argmax(axis=1) >= 1300).mean() > 0.5
    expected = pytest.approx(overlap(queries, docs, small))
    assert small.report.measured.overlap.value == expected
    assert voroprune.curve(docs, queries, **options).points[0].overlap.value == expected


def test_a_budget_is_chosen_on_all_documents(lifted):
    docs, queries = lifted
    small = voroprune.shrink(docs, queries=queries, method="ward", min_overlap=0.1)
    truth = overlap(queries, docs, small)
    assert truth >= 0.1
    assert f"the top-10 overlap is {truth:.1%}" in str(small.report)


def test_a_document_ranks_by_its_best_passage(rng, tmp_path):
    queries = random_docs([3] * 6)
    passages = [near(rng, query, noise) for query in queries for noise in np.linspace(0.1, 2, 150)]
    names = np.repeat(np.arange(30), 30)
    order = rng.permutation(len(names))
    passages, names = [passages[i] for i in order], names[order]
    scores = reference.maxsim(queries, passages)
    best = np.array([scores[:, names == name].max(axis=1) for name in range(30)]).T
    sixth = np.argsort(-best, axis=1)[:, 5]
    qrels = {query: {f"d{name}": 1} for query, name in enumerate(sixth)}
    ids = [f"d{name}" for name in names]
    expected = pytest.approx([1 / np.log2(7)] * 3)
    assert full_ndcgs(passages, queries, qrels, tmp_path, ids) == expected

    marked = voroprune.read(passages).replaced(columns={"document_id": np.array(ids)})
    assert full_ndcgs(marked[::-1], queries, qrels, tmp_path) == expected
    measures = voroprune.evaluate(marked, marked[::-1], queries, qrels).measures
    assert (measures["MRR@10"].small, measures["Recall@100"].small) == pytest.approx((1 / 6, 1))


def test_a_map_follows_the_numbers_that_documents_carry(tmp_path):
    docs = voroprune.read(random_docs([4] * 20))
    (tmp_path / "ids").write_text("".join(f"{i}\tdoc{i}\n" for i in range(20)))
    queries, qrels = list(docs[:5]), {i: {f"doc{i}": 1} for i in range(5)}
    assert full_ndcgs(docs[::-1], queries, qrels, tmp_path, tmp_path / "ids") == [1, 1, 1]


@pytest.mark.parametrize("name", ["a{}", "{}"])
def test_a_query_does_not_find_itself(rng, tmp_path, name):
    queries = {
        name.format(i): query
        for i, query in enumerate(unit(rng.normal(size=(20, 6, 16))).astype("f4"))
    }
    docs = queries | {f"9{id_}9": near(rng, query, 0.3) for id_, query in queries.items()}
    qrels = {id_: {f"9{id_}9": 1} for id_ in queries}
    assert full_ndcgs(docs, queries, qrels, tmp_path) == [1, 1, 1]
    assert "20 of the queries are also documents" in str(
        voroprune.evaluate(docs, docs, queries, qrels)
    )
    assert full_ndcgs(docs, queries, {id_: {id_: 1} for id_ in queries}, tmp_path) == [1, 1, 1]


def test_numbers_that_agree_by_chance_are_not_one_text(rng, tmp_path):
    docs = list(unit(rng.normal(size=(20, 6, 16))).astype("f4"))
    docs += [near(rng, doc, 0.3) for doc in docs]
    second = pytest.approx([1 / np.log2(3)] * 3)
    assert full_ndcgs(docs, docs[:20], {i: {i + 20: 1} for i in range(20)}, tmp_path) == second

    # Only the query 10 has the number of the document that it finds first.
    queries = {str(20 - i): docs[i] for i in range(20)}
    qrels = {str(20 - i): {i + 20: 1} for i in range(1, 20)}
    assert full_ndcgs(docs, queries, qrels, tmp_path) == second


def test_ties_do_not_go_by_the_order_of_storage(rng, tmp_path):
    distinct = random_docs([4] * 10)
    docs = voroprune.read(distinct * 7, ids=[f"d{i}" for i in range(70)])
    qrels = {i: {f"d{60 + i}": 1, f"d{20 + i}": 1} for i in range(10)}
    result = voroprune.evaluate(docs, docs, distinct, qrels)
    for _ in range(3):
        shuffled = docs.take(rng.permutation(70))
        assert voroprune.evaluate(docs, shuffled, distinct, qrels) == result
        assert voroprune.evaluate(shuffled, docs, distinct, qrels) == result
    assert full_ndcgs(shuffled, distinct, qrels, tmp_path) == [result.measures[NDCG].full] * 3

    scores = reference.maxsim(distinct, distinct)
    run = {str(q): {f"d{i}": scores[q, i % 10] for i in range(70)} for q in range(10)}
    labels, measure = {str(query): qrels[query] for query in qrels}, ir_measures.nDCG @ 10
    by_trec_eval = ir_measures.pytrec_eval.calc_aggregate([measure], labels, run)[measure]
    assert result.measures[NDCG].full == pytest.approx(by_trec_eval)


def test_ties_of_different_documents_do_not_go_by_default_ids(rng):
    docs, queries = (rng.choice([-1.0, 1.0], (count, 2, 6)) for count in (80, 30))
    forward = voroprune.evaluate(docs, docs[:, :1], queries)
    assert voroprune.evaluate(docs[::-1], docs[::-1, :1], queries) == forward


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.full((2, 16), np.nan, "f4"), "queries: query 'the document' has NaN or infinity"),
        (np.ones((2, 3), "f4"), "queries: query 1 has width 3"),
    ],
)
def test_a_bad_query_is_called_a_query(second, message):
    docs = random_docs([3] * 12)
    queries = {"first": docs[0], "the document": second}
    for call in (
        lambda: voroprune.maxsim(queries, docs),
        lambda: voroprune.evaluate(docs, docs, queries),
        lambda: voroprune.shrink(docs, keep=0.5, queries=queries),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_the_path_of_bad_queries_is_not_reworded(tmp_path):
    docs = random_docs([3] * 12)
    np.savez(path := tmp_path / "my documents.npz", vectors=docs[0] * np.nan, lengths=[3])
    with pytest.raises(InputError, match=r"my documents.npz: query 0 has NaN"):
        voroprune.evaluate(docs, docs, path)


def test_queries_or_a_version_of_another_model_are_refused(tmp_path):
    def made_by(model):
        docs = voroprune.read(random_docs([4] * 25))
        return Collection(docs.vectors, docs.lengths, metadata={"model": np.array(model)})

    docs, other = made_by("lab/base"), made_by("lab/tuned")
    for call in (
        lambda: voroprune.maxsim(other, docs),
        lambda: voroprune.evaluate(docs, docs, other),
        lambda: voroprune.evaluate(list(docs), docs, other),
        lambda: voroprune.evaluate(docs, other, list(docs)),
        lambda: voroprune.evaluate(docs, docs, ["a text"], model="lab/tuned"),
        lambda: voroprune.curve(docs, other),
        lambda: voroprune.report(docs, tmp_path / "page.html", other),
        lambda: voroprune.shrink(docs, min_overlap=0.5, queries=other),
    ):
        with pytest.raises(InputError, match=r"is 'lab/tuned', and that of .* 'lab/base'"):
            call()
    assert voroprune.evaluate(docs, list(docs), made_by("/models/base")).overlap.value == 1


def test_the_estimate_without_queries_sees_a_lifted_document():
    docs = voroprune.read(random_docs([8] * 400))
    # Five documents that no query would find come to outscore all others.
    docs.vectors[:40] *= 0.01
    small = [100 * np.sign(doc) for doc in docs[:5]] + list(docs[5:])
    with start_workers(1) as pool:
        gauge = OverlapEstimator(docs, len(docs), pool)
        assert gauge(docs, pool).value == 1
        assert gauge(voroprune.read(small), pool).value == pytest.approx(0.5, abs=0.02)


def test_a_trial_takes_the_whole_collection_only_where_rivals_cannot_tell(sample, monkeypatch):
    docs, queries = sample[0], sample[1][:2]
    options = {"keep": [0.75, 0.02], "method": ["first-k"]}
    whole = voroprune.curve(docs, queries, **options)
    for name, value in (("LARGE", 100), ("_MOST_EACH", 70)):
        monkeypatch.setattr(f"voroprune.evaluation.baseline.{name}", value)
    verdicts, is_settled = [], Baseline.is_settled
    monkeypatch.setattr(
        Baseline, "is_settled", lambda *given: verdicts.append(is_settled(*given)) or verdicts[-1]
    )
    assert voroprune.curve(docs, queries, **options).rows() == whole.rows()
    assert verdicts == [True, False]
