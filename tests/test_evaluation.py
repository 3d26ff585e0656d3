import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import random_docs
from scipy import stats

import voroprune
from voroprune import Collection, InputError
from voroprune.evaluation.intervals import estimate, resampled_means
from voroprune.io.qrels import read_qrels

lengths = st.lists(st.integers(0, 40), min_size=1, max_size=7)


@settings(max_examples=60)
@given(lengths, lengths, st.sampled_from([1, 5, 128]), st.sampled_from(["f2", "f4", "f8"]))
def test_maxsim_is_exact(query_lengths, doc_lengths, width, dtype):
    queries = random_docs(query_lengths, width, 1, dtype)
    docs = [np.pad(doc, ((1, 2), (0, 0))) for doc in random_docs(doc_lengths, width, 2, dtype)]
    np.testing.assert_allclose(
        voroprune.maxsim(queries, docs),
        reference.maxsim(queries, docs),
        atol=1e-12 if dtype == "f8" else 2e-5,
    )


def test_maxsim_does_not_depend_on_where_a_document_stands(sample):
    docs, queries, _ = sample
    scores = voroprune.maxsim(queries, docs)
    assert np.array_equal(voroprune.maxsim(queries, docs[::-1], threads=3)[:, ::-1], scores)


def test_evaluate_agrees_with_the_definitions(sample):
    docs, queries, qrels = sample
    small = voroprune.shrink(docs, keep=0.15, method="voronoi")
    result = voroprune.evaluate(docs, small[::-1], queries[:50], qrels)
    full_order, small_order = (
        np.argsort(-reference.maxsim(queries[:50], version), axis=1) for version in (docs, small)
    )
    shared = [len({*a[:10]} & {*b[:10]}) for a, b in zip(full_order, small_order, strict=True)]
    assert result.overlap.value == pytest.approx(np.mean(shared) / 10)
    for order, side in ((full_order, "full"), (small_order, "small")):
        rank = 1 + np.argmax(docs.ids[order] == queries.ids[:50, None], axis=1)
        expected = {
            "nDCG@10": np.mean((rank <= 10) / np.log2(1 + rank)),
            "MRR@10": np.mean((rank <= 10) / rank),
            "Recall@100": np.mean(rank <= 100),
        }
        assert {k: getattr(v, side) for k, v in result.measures.items()} == pytest.approx(expected)


def test_a_collection_against_itself_has_no_spread(sample):
    docs, queries, qrels = sample
    result = voroprune.evaluate(docs, list(docs), queries, qrels)
    assert result.overlap == result.measures["nDCG@10"].retained == (1, 1, 1)
    assert result.measures["MRR@10"].change == (0, 0, 0)


def test_few_documents_grades_and_unjudged_queries():
    docs = {"x": [[1.0, 0]], "empty": [], "y": [[0.5, 0]], "z": [[-1.0, 0]]}
    queries = {"q": [[1.0, 0]], "unjudged": [[1.0, 0]]}
    qrels = [("q", "x", 1), ("q", "z", 2), ("q", "lost", 0), ("other", "x", 1)]
    result = voroprune.evaluate(docs, docs, queries, qrels, min_grade=2)
    assert (result.overlap.value, result.judged_queries) == (1, 1)
    assert result.measures["MRR@10"].full == pytest.approx(1 / 3)
    assert result.measures["nDCG@10"].full == pytest.approx((1 + 2 / 2) / (2 + 1 / np.log2(3)))
    assert "1 of 3 judged documents" in str(result)


def test_intervals_agree_with_scipy(rng):
    values = rng.beta(2, 5, 200)
    expected = stats.bootstrap([values], np.mean, method="percentile").confidence_interval
    assert estimate(resampled_means(values)) == pytest.approx((values.mean(), *expected), abs=0.004)


def test_inputs_that_do_not_belong_together_are_refused(sample):
    docs, queries, qrels = sample[0][:9], sample[1][:9], sample[2]
    renamed = Collection(docs.vectors, docs.lengths, np.strings.upper(docs.ids))
    for arguments, message in (
        ((docs, docs[1:], queries), "8 documents and the full collection 9"),
        ((docs, renamed, queries), "is not in the full collection"),
        ((docs, docs, random_docs([3])), "width 128 and the queries 16"),
        ((docs, docs, []), "no queries"),
        ((docs, docs, list(queries), qrels), "none of its query ids"),
        ((renamed, renamed, queries, qrels), "none of its document ids"),
    ):
        with pytest.raises(InputError, match=message):
            voroprune.evaluate(*arguments)


@pytest.mark.parametrize(
    "text",
    [
        "1 0 a 2\n1 0 007 0\nq2 0 b 1\n",
        "1\tQ0\ta\t2\n1\tQ0\t007\t0\nq2\tQ0\tb\t1",
        "  1   0  a  2 \n\n1 0 007 0\n# second query\nq2 0 b 1\n1 0 a 2\n",
        "query-id\tcorpus-id\tscore\n1\ta\t2\n1\t007\t0\nq2\tb\t1\n",
        "\ufeffQuery-ID\tCorpus-ID\tScore\r\n1\ta\t2\r\n\t\t\r\n1\t007\t0\r\nq2\tb\t1\r\n",
        "1\ta\t2.0\n1\t007\t0.000000\nq2\tb\t1E+00\n",
        'Labels for run 3\n\n"qid","docno","label"\n"1","a",2\n"1","007",0\n"q2","b",1\n',
        "Test set 2026\n1 0 a 2\n1 0 007 0\nq2 0 b 1\n",
        "score;corpus-id;query-id;note\n2;a;1;fine\n0;007;1;\n1;b;q2;\n",
    ],
)
def test_qrels_as_people_save_them(tmp_path, text):
    (tmp_path / "qrels").write_bytes(text.encode())
    assert read_qrels(tmp_path / "qrels") == {"1": {"a": 2, "007": 0}, "q2": {"b": 1}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1 0 a 2\n1 0 b\n", "line 2: expected 4 fields"),
        (b"1 0 a\n1 0 b 1\n2 0 b 1\n", "line 1: expected 4 fields"),
        (b"1\ta\t2\n1\tb\thigh\n", "line 2: the grade 'high'"),
        (b"1\ta\thigh\n1\tb\t2\n", "line 1: the grade 'high'"),
        (b"1\ta\t0.5\n", "line 1: the grade '0.5'"),
        (b"1 0 a 2\n1 0 a 1\n", "line 2: query '1' has two grades"),
        (b"1 Q0 a 1 17.2 run\n1 Q0 b 2 16.9 run\n", "no labels found"),
        (b"", "no labels found"),
        ("1 0 a 2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_qrels_name_the_cause(tmp_path, content, message):
    (tmp_path / "qrels").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_qrels(tmp_path / "qrels")


def test_documents_are_paired_in_order_only_where_they_cannot_have_ids(sample):
    docs, queries = sample[0][:20], sample[1][:5]
    for unnamed in (voroprune.read(list(docs)), list(docs)[::-1]):
        with pytest.raises(InputError, match="give both versions the same ids"):
            voroprune.evaluate(unnamed, docs, queries)


def test_labels_never_match_default_ids_beside_a_column_of_real_ones():
    docs = Collection(np.eye(3), [1, 1, 1], columns={"doc_id": np.array([1, 2, 3])})
    with pytest.raises(InputError, match="no ids, but a column 'doc_id'"):
        voroprune.evaluate(docs, docs, [np.eye(3)[:1]], {0: {1: 1}})
