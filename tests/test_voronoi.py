"""The removal order against brute force."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_greedy, random_docs, token_errors, unit
from scipy import stats

import voroprune
from voroprune.methods.voronoi import default_probe_count, greedy
from voroprune.methods.voronoi.probes import Probes


@st.composite
def documents(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1 << 16)))
    length, width = draw(st.integers(0, 30)), draw(st.sampled_from([1, 2, 3, 7, 16, 19, 48, 130]))
    doc = rng.normal(size=(length, width))
    shape = draw(st.sampled_from(["plain", "unit", "duplicates", "ties", "uneven", "cone"]))
    if shape == "unit":
        doc = unit(doc)
    elif shape == "duplicates":
        doc = doc[rng.integers(max(1, length // 3), size=length)]
    elif shape == "ties":
        doc = doc.round()
    elif shape == "uneven":
        doc *= 10 ** rng.uniform(-3, 1, size=(length, 1))
    elif shape == "cone":
        doc = 1 + doc / 20
    if draw(st.booleans()):
        doc[rng.random(length) < 0.3] = 0
    dtype, exponent = draw(st.sampled_from([("f2", 2), ("f4", 30), ("f8", 250)]))
    return (doc * 10.0 ** draw(st.integers(-exponent, exponent))).astype(dtype)


options = st.fixed_dictionaries(
    {
        "relu": st.booleans(),
        "step_size": st.sampled_from([1, 1, 2, 7, 100]),
        "protect": st.sampled_from([0, 0, 1, 4]),
    }
)


@settings(max_examples=150)
@given(documents(), options, st.integers(1, 600), st.booleans(), st.booleans())
def test_order_is_the_brute_force_order(doc, options, count, is_seeded, holds_all_keys):
    width = doc.shape[1]
    own = (3 * np.random.default_rng(count).normal(size=(count, width))).round(1) + (count < 3)
    probes = Probes.seeded(count, width, 5).matrix() if is_seeded else own
    with pytest.MonkeyPatch.context() as patch:
        if not holds_all_keys:
            patch.setattr(greedy, "TABLE_BYTES", 0)
        ranking = voroprune.rank([doc], probes=count if is_seeded else own, seed=5, **options)
    assert_greedy(doc, probes, ranking.order[0].tolist(), ranking.errors[0], **options)


@pytest.mark.parametrize("table_bytes", [0, greedy.TABLE_BYTES])
def test_order_of_real_vectors_is_the_brute_force_order(sample, monkeypatch, table_bytes):
    monkeypatch.setattr(greedy, "TABLE_BYTES", table_bytes)
    doc = next(doc for doc in sample[0] if len(doc) > 70)
    ranking = voroprune.rank([doc], probes=2000)
    probes = Probes.seeded(2000, 128, 0).matrix()
    assert_greedy(doc, probes, ranking.order[0].tolist(), ranking.errors[0])


def test_short_vectors_are_told_apart_beside_a_very_long_one(rng):
    doc = np.r_[1e-5 * rng.normal(size=(12, 8)), 1e3 * rng.normal(size=(1, 8))]
    probes = rng.normal(size=(500, 8))
    ranking = voroprune.rank([doc], probes=probes)
    alive = list(range(13))
    for token, error in zip(ranking.order[0][:10], ranking.errors[0], strict=False):
        costs = token_errors(probes @ doc.T, alive)
        assert [costs[token], error] == pytest.approx([min(costs.values())] * 2, abs=1e-8)
        alive.remove(token)


def test_a_document_of_16384_vectors():
    (doc,) = random_docs([16_384], width=24)
    probes = Probes.seeded(4000, 24, 0).matrix()
    ranking = voroprune.rank([doc], probes=4000)
    order, errors = ranking.order[0], ranking.errors[0]
    assert np.array_equal(np.sort(order), np.arange(len(doc)))
    scores = probes @ doc.T
    for kept in (2000, 100, 1):
        loss = np.mean(scores.max(axis=1) - scores[:, order[-kept:]].max(axis=1))
        assert errors[:-kept].sum() == pytest.approx(loss, rel=1e-3)
    assert_greedy(doc[order[-12:]], probes, list(range(12)), errors[-12:])


def test_a_document_past_the_limit_is_refused():
    with pytest.raises(voroprune.InputError, match=r"document 0 has 32,769 vectors.*32,768"):
        voroprune.rank([np.ones((32_769, 2), "f4")])


@pytest.mark.parametrize("width", [3, 16, 129])
def test_seeded_probes_are_uniform_on_the_sphere(rng, width):
    probes = Probes.seeded(20_000, width, 1).matrix()
    np.testing.assert_allclose(np.linalg.norm(probes, axis=1), 1, rtol=1e-5)
    assert len(np.unique(probes, axis=0)) == 20_000
    half = (width - 1) / 2  # a coordinate of a uniform unit vector follows a beta law
    for direction in (unit(rng.normal(size=width)), np.eye(width)[0]):
        assert stats.kstest((probes @ direction + 1) / 2, "beta", (half, half)).statistic < 0.02
    assert np.array_equal(Probes.seeded(700, width, 1).matrix(), probes[:700])


def test_default_probes_grow_with_the_document_up_to_a_cap():
    docs = random_docs([20, 300])
    assert default_probe_count(20) < default_probe_count(300) < default_probe_count(16_384)
    assert default_probe_count(16_384) == default_probe_count(32_768)
    for doc, errors in zip(docs, voroprune.rank(docs).errors, strict=True):
        expected = voroprune.rank([doc], probes=default_probe_count(len(doc))).errors[0]
        np.testing.assert_array_equal(errors, expected)


def test_the_seed_chooses_the_probes():
    docs = random_docs([30])
    assert not np.array_equal(
        voroprune.rank(docs).errors[0], voroprune.rank(docs, seed=1).errors[0]
    )


def test_the_wider_vectors_of_avx512_give_the_same_order(tmp_path):
    """LLVM splits vectors that are too wide, so this layout can be checked on any processor."""
    script = (
        "import voroprune.kernels.cpu.simd as simd; simd.LANES = 24 - simd.LANES\n"
        "import numpy, sys, voroprune\n"
        "doc = numpy.load(sys.argv[1])\n"
        "print(*voroprune.rank([doc], probes=1000).order[0])\n"
        "print(*voroprune.maxsim([doc[:37]], [doc[37:]])[0])\n"
    )
    (doc,) = random_docs([60], width=32)
    np.save(tmp_path / "doc.npy", doc)
    order, score = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "doc.npy"],
        env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        text=True,
    ).splitlines()
    assert list(map(int, order.split())) == voroprune.rank([doc], probes=1000).order[0].tolist()
    assert float(score) == pytest.approx((doc[:37] @ doc[37:].T).max(axis=1).sum(), rel=1e-5)


def test_corpus_probes_give_the_papers_order_on_the_corpus_tokens():
    docs = random_docs([12, 30, 7])
    small = voroprune.shrink(docs, keep=0.4, method="voronoi-corpus")
    expected = voroprune.shrink(docs, keep=0.4, method="voronoi", probes=np.concatenate(docs))
    assert np.array_equal(small.vectors, expected.vectors)
