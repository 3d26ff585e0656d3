"""The paper's baselines and ablations, against brute force."""

from itertools import combinations

import numpy as np
import pytest
from reference import assert_same, random_docs, token_errors, unit

import voroprune
from voroprune import Collection, InputError
from voroprune.methods import METHODS
from voroprune.methods.baselines.dominance import is_dominated, principal

WORDS = np.array(["[CLS]", "The", "of", "cat", "rare", "##s"])


def worded(*token_ids):
    docs = voroprune.read(random_docs([len(ids) for ids in token_ids]))
    token_data = {"token_ids": np.concatenate(token_ids)}
    return docs.replaced(token_data=token_data, metadata={"vocabulary": WORDS})


def kept(docs, **options):
    return [positions.tolist() for positions in voroprune.shrink(docs, **options).positions]


@pytest.mark.parametrize("name", METHODS)
def test_every_method_meets_a_budget_in_any_order_and_through_a_profile(
    sample, rng, name, tmp_path
):
    docs = sample[0][:12]
    scales = rng.uniform(0.5, 1, (len(docs.vectors), 1)).astype("f2")
    docs = docs.replaced(
        vectors=docs.vectors * scales, token_data=docs.token_data | {"attention": scales[:, 0]}
    )
    small = voroprune.shrink(
        docs, keep=0.3, method=name, protect=1, save_profile=tmp_path / "profile"
    )
    assert len(small.vectors) == round(0.3 * len(docs.vectors))
    assert all(positions[0] == 0 for positions in small.positions)
    assert_same(voroprune.shrink(docs[::-1], keep=0.3, method=name, protect=1), small[::-1])
    assert_same(voroprune.shrink(docs[3:5], profile=tmp_path / "profile"), small[3:5])


def test_first_k_keeps_a_count_or_a_share():
    docs = random_docs([4, 12])
    assert kept(docs, keep=0.375, method="first-k") == [[0, 1, 2], [0, 1, 2]]
    assert kept(docs, keep=0.25, method="first-k", per_doc=True) == [[0], [0, 1, 2]]


def test_random_is_uniform_and_follows_its_seed():
    docs = random_docs([10] * 400)
    survivors = np.concatenate(kept(docs, keep=0.5, method="random"))
    assert np.abs(np.bincount(survivors) - 200).max() < 40
    assert kept(docs, keep=0.5, method="random") != kept(docs, keep=0.5, method="random", seed=1)


def test_idf_counts_documents_and_not_occurrences(small_shards, monkeypatch):
    monkeypatch.setattr("voroprune.core.collection.BATCH_VALUES", 16)
    docs = worded([0, 1, 4, 4, 4, 4], [0, 1, 3], [0, 2, 3])
    assert kept(docs, keep=9 / 12, method="idf") == [[1, 2, 3, 4, 5], [1, 2], [1, 2]]


def test_idf_spreads_ties_over_the_documents():
    docs = worded(*np.arange(200).reshape(10, 20))
    assert kept(docs, keep=0.5, method="idf") == [list(range(10))] * 10


def test_stopwords_need_no_budget_and_take_a_list(tmp_path):
    docs = worded([0, 1, 3, 5, 2, 4], [1, 2])
    assert kept(docs, method="stopwords") == [[0, 2, 3, 5], [0]]
    assert kept(docs, method="stopwords", keep=3 / 8) == [[0, 2], [0]]
    (tmp_path / "words").write_bytes("\ufeff# mine\r\nCAT, of\r\n\r\n".encode())
    (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
    options = {"stopwords": tmp_path / "words", "vocabulary": tmp_path}
    assert kept(docs.replaced(metadata=None), method="stopwords", **options) == [[0, 1, 3, 5], [0]]


def test_attention_and_norm_keep_the_heaviest():
    docs, weights = voroprune.read(random_docs([3, 3])), np.array([0.1, 5, 0.2, 3, 4, 0.3], "f4")
    assert kept(docs.replaced(token_data={"attention": weights}), keep=0.5, method="attention") == [
        [1],
        [0, 1],
    ]
    assert kept(
        docs.replaced(vectors=docs.vectors * weights[:, None]), keep=0.5, method="norm"
    ) == [[1], [0, 1]]


@pytest.mark.parametrize(
    ("name", "cure"),
    [
        ("idf", "voroprune encode"),
        ("attention", "encode --attention"),
        ("norm", "before they are normalised"),
    ],
)
def test_a_missing_input_is_named_with_its_cure(name, cure):
    with pytest.raises(InputError, match=cure):
        voroprune.shrink(random_docs([5]), keep=0.5, method=name)
    with pytest.raises(InputError, match="--vocabulary"):
        voroprune.shrink(worded([0, 1]).replaced(metadata=None), method="stopwords")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_lossless_lp_changes_no_relu_score(rng, dtype):
    docs = [
        (rng.normal(size=(40, rank)) @ rng.normal(size=(rank, 32))).astype(dtype)
        for rank in (1, 2, 3, 5)
    ]
    docs.append(np.repeat(docs[2], 2, axis=0))
    small, queries = voroprune.shrink(docs, method="lp"), rng.normal(size=(20_000, 32))
    assert small.lengths[0] == 2
    for before, after in zip(docs, small, strict=True):
        assert len(after) < len(before)
        scores = [np.maximum(queries @ doc.T, 0).max(axis=1) for doc in (before, after)]
        np.testing.assert_allclose(*scores, atol=1e-5)
    assert voroprune.shrink(random_docs([40], 8), method="lp").report.kept == 1


def test_lossy_lp_removes_what_highs_does_at_each_share(sample):
    document = sample[0][3]
    points, _ = principal(document)
    for depth in (2, 4, 7):
        survivors = [t for t in range(len(points)) if not is_dominated(points[:, :depth], t)]
        assert kept([document], max_per_doc=len(survivors), method="lp") == [survivors]


def test_static_errors_are_those_of_the_whole_document(rng):
    doc, probes = random_docs([20], dtype="f8")[0], unit(rng.normal(size=(3000, 16)))
    errors = token_errors(probes @ doc.T, list(range(20)))
    best = sorted(sorted(errors, key=errors.get)[-7:])
    assert kept([doc], max_per_doc=7, method="voronoi-static", probes=probes) == [best]


@pytest.mark.parametrize("options", [{}, {"relu": True}, {"protect": 2}])
def test_a_beam_of_one_is_greedy(options):
    docs = random_docs([9, 30, 55, 2])
    for keep in (0.6, 0.2):
        beam = kept(docs, keep=keep, method="voronoi-beam", beam_width=1, **options)
        assert beam == kept(docs, keep=keep, method="voronoi", **options)


def test_a_full_beam_is_exhaustive_search(rng):
    """70 is the number of sets of 4 in 8, so a beam that counted orders would be too narrow."""
    docs, probes = random_docs([8] * 25, 4), unit(rng.normal(size=(500, 4)))
    best = [
        list(
            max(
                combinations(range(8), 3),
                key=lambda rows, d=doc: (probes @ d[list(rows)].T).max(1).sum(),
            )
        )
        for doc in docs
    ]
    assert kept(docs, max_per_doc=3, method="voronoi-beam", beam_width=70, probes=probes) == best
    assert kept(docs, max_per_doc=3, method="voronoi", probes=probes) != best


@pytest.mark.parametrize("name", ["lp", "voronoi-beam"])
def test_the_slow_methods_refuse_long_documents(name):
    with pytest.raises(InputError, match="up to 2,048 vectors"):
        voroprune.shrink(Collection(np.ones((2049, 4), "f4"), [2049]), keep=0.5, method=name)
