import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import random_docs, unit
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist

import voroprune


def cells_of(labels):
    return {frozenset(np.flatnonzero(labels == label)) for label in labels}


def assert_same_rows(actual, expected, tolerance):
    assert actual.shape == expected.shape
    gaps = np.abs(actual[:, None] - expected[None]).max(axis=2)
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < tolerance


@settings(max_examples=40)
@given(st.integers(2, 60), st.sampled_from([4, 32]), st.integers(1, 60), st.integers(0, 99))
def test_cells_are_those_of_scipy(length, width, count, seed):
    (doc,) = random_docs([length], width, seed)
    small = voroprune.shrink([doc], max_per_doc=count, method="ward")
    labels = fcluster(linkage(pdist(doc, "cosine"), "ward"), count, "maxclust")
    assert cells_of(small.members[0]) == cells_of(labels)
    for cell, (vector, position) in enumerate(zip(small[0], small.positions[0], strict=True)):
        members = doc[small.members[0] == cell]
        np.testing.assert_allclose(vector, unit(members.sum(axis=0)), atol=1e-5)
        assert doc[position] @ vector >= (members @ vector).max() - 1e-5


@pytest.mark.parametrize("protect", [0, 1])
def test_a_corpus_wide_cut_matches_sentence_transformers(require, sample, protect):
    torch = require("torch")
    pooling = require("sentence_transformers.multi_vector_encoder.modules").HierarchicalTokenPooling
    docs = [unit(doc.astype("f4")) for doc in sample[0][:30]]
    tensors = [torch.from_numpy(doc) for doc in docs]
    small = voroprune.shrink(docs, keep=600 / sum(map(len, docs)), method="ward", protect=protect)
    height = pooling.calibrate_distance_threshold(
        tensors, target_tokens=20, num_protected_tokens=protect
    )
    pooler = pooling(distance_threshold=height + 1e-6, num_protected_tokens=protect)
    for ours, theirs in zip(small, pooler.pool(tensors, task="document"), strict=True):
        assert_same_rows(ours, theirs.numpy(), 1e-5)


def test_free_means_keep_the_average_length():
    small = voroprune.shrink([[[4.0, 0], [0, 2.0]]], keep=0.5, method="ward")
    np.testing.assert_allclose(small[0], [3 * unit(np.array([4, 2]))], rtol=1e-6)


@pytest.mark.parametrize("method", ["ward", "refit"])
def test_a_document_longer_than_a_block_is_clustered_in_parts(method, monkeypatch, rng):
    monkeypatch.setattr("voroprune.methods.merging.BLOCK", 50)
    (topics,) = random_docs([6], width=64)
    labels = rng.integers(6, size=190)
    doc = unit(topics[labels] + 0.01 * rng.normal(size=(190, 64)))
    small = voroprune.shrink([doc], max_per_doc=12, method=method)
    assert len(set(zip(small.members[0], labels, strict=True))) == 12  # no cell mixes topics
    assert (small[0] @ topics.T).max(axis=0).min() > 0.98
    assert voroprune.shrink([doc], max_per_doc=1, method=method).members[0].tolist() == [0] * 190
