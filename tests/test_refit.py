import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_same, in_cone, random_docs
from test_voronoi import documents

import voroprune
from voroprune import InputError
from voroprune.kernels.cpu.nearest import nearest
from voroprune.kernels.cpu.products import grouped
from voroprune.methods.refit.fit import fit, level
from voroprune.methods.refit.geometry import Geometry


def norms_of(collection):
    return np.linalg.norm(collection.vectors.astype("f8"), axis=1)


@pytest.fixture(scope="module")
def overlap(sample):
    docs, queries, _ = sample

    def measured(**options):
        return voroprune.evaluate(docs, voroprune.shrink(docs, **options), queries).overlap.value

    return measured


@given(st.integers(2, 40), st.integers(1, 70), st.sampled_from([2, 17]))
def test_nearest_finds_the_two_best(count, probe_count, width):
    vectors, probes = random_docs([count, probe_count], width)
    scores, indices = nearest(vectors, grouped(probes))
    products = probes @ vectors.T
    expected = -np.sort(-products)[:, :2]
    np.testing.assert_allclose(scores[:probe_count], expected[:, 0], atol=1e-6)
    found = np.take_along_axis(products, indices.T[:probe_count], axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_one_cell_converges_to_the_ridge_solution():
    start, probes = random_docs([1, 60], width=8)
    targets = probes @ (3 * start[0] + 1)
    found = fit(start, 0, probes, grouped(probes), targets, 20, 0.8)[0]
    expected = np.linalg.solve(
        probes.T @ probes + 0.8 * np.eye(8), targets @ probes + 0.8 * start[0]
    )
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_levelling_removes_the_error_that_all_probes_share():
    tokens, probes = random_docs([5, 400], width=8)
    probes[:, 0] = 1
    targets, vectors = (probes @ tokens.T).max(axis=1) + np.float32(0.3), tokens.copy()
    level(vectors, 0, probes, grouped(probes), targets, np.eye(8, dtype="f4")[0])
    np.testing.assert_allclose((probes @ vectors.T).max(axis=1), targets, atol=1e-3)


@given(st.integers(1, 90), st.sampled_from([1, 2, 9, 80]))
def test_even_coordinates_keep_every_score(count, width):
    tokens, probes = random_docs([count, 7], width)
    geometry, axis = Geometry.of(tokens)
    even = geometry.whitened(probes) @ geometry.coloured(tokens).T
    np.testing.assert_allclose(even, probes @ tokens.T, atol=1e-3)
    np.testing.assert_allclose(geometry.whitened(geometry.coloured(tokens)), tokens, atol=1e-3)
    assert np.linalg.norm(axis) == pytest.approx(1, abs=1e-4)
    least = np.linalg.eigvalsh(tokens.T.astype("f8") @ tokens)[0]
    assert np.sum((tokens @ axis) ** 2) == pytest.approx(least, abs=1e-3)


@pytest.mark.parametrize(("keep", "lead"), [(0.5, -0.01), (0.125, 0.03), (0.03, 0)])
def test_it_beats_ward_in_a_narrow_cone(sample, keep, lead):
    docs, queries = in_cone(*sample[:2])
    refit, ward = (
        voroprune.evaluate(docs, voroprune.shrink(docs, keep=keep, method=m), queries).overlap.value
        for m in ("refit", "ward")
    )
    assert refit >= ward + lead


def test_an_offset_that_queries_lack_does_not_mislead_the_fit(sample):
    docs, queries = [doc.astype("f4") + 1 for doc in sample[0]], sample[1]
    refit, ward = (
        voroprune.evaluate(docs, voroprune.shrink(docs, keep=0.3, method=m), queries).overlap.value
        for m in ("refit", "ward")
    )
    assert refit >= ward - 0.01


def test_a_fit_that_goes_wrong_gives_way_to_ward(sample, monkeypatch):
    docs = sample[0][:60]
    monkeypatch.setattr("voroprune.methods.refit.fit", lambda start, *_: start[:, ::-1].copy())
    small = voroprune.shrink(docs, keep=0.125)
    expected = voroprune.shrink(docs, keep=0.125, method="ward")
    np.testing.assert_allclose(small.vectors, expected.vectors, atol=1e-3)
    assert "Ward's vectors are kept" in str(small.report)


def test_a_subject_that_the_pool_lacks_still_gains(sample, overlap):
    docs, queries, _ = sample
    turned = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 64)))[0]
    learned = (profile := voroprune.shrink(docs, keep=0.125).profile).learned
    for name in ("entries", "centroids"):  # now nothing in the pool resembles any document
        rows = learned[name].astype("f8")
        rows = np.hstack([rows[:, 64:] @ turned, rows[:, :64] @ turned])
        learned[name] = rows.clip(-127, 127).astype(learned[name].dtype)
    small = voroprune.shrink(docs, profile=profile)
    found = voroprune.evaluate(docs, small, queries).overlap.value
    assert found > overlap(keep=0.125, method="ward") + 0.03


@pytest.mark.parametrize("keep", [0.5, 0.125])
def test_it_finds_more_of_the_top_ten_than_its_rivals(overlap, keep):
    rival = max(overlap(keep=keep, method="ward"), overlap(keep=keep, method="voronoi"))
    assert overlap(keep=keep) > rival + (0.04 if keep < 0.2 else -0.005)


def test_free_lengths_gain_and_folding_keeps_the_gain(overlap):
    free = overlap(keep=0.1, norms="free")
    assert free > overlap(keep=0.1, norms="unit") + 0.01
    assert overlap(keep=0.1, norms="folded") > free - 0.02


def test_effort_and_a_query_log_buy_quality(overlap, sample):
    docs, queries, _ = sample
    assert overlap(keep=0.1) > overlap(keep=0.1, effort="fast") >= overlap(keep=0.1, method="ward")
    log, unseen = queries[::2], queries[1::2]
    exact = voroprune.maxsim(unseen, docs)
    plain, informed = (
        np.std(
            voroprune.maxsim(unseen, voroprune.shrink(docs, keep=0.1, norms="free", **extra))
            - exact
        )
        for extra in ({}, {"probes": log})
    )
    assert informed < plain


def test_unit_input_stays_unit_and_other_input_is_free(sample):
    docs = sample[0][:80]
    small = voroprune.shrink(docs, keep=0.125)
    np.testing.assert_allclose(norms_of(small), 1, atol=2e-3)
    assert "Scores are divided" in small.report.notes[0]
    longer = voroprune.shrink([3 * doc.astype("f4") for doc in docs], keep=0.125)
    assert np.median(norms_of(longer)) > 3.2
    assert longer.report.notes == []


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (60, {"keep": 0.125, "protect": 1}),
        (60, {"keep": 0.125, "max_doc_error": 0.2}),
        (60, {"max_error": 0.05}),
        (60, {"keep": 0.125, "norms": "unit"}),
        (4, {"keep": 0.125}),
    ],
)
def test_scores_are_not_all_divided_where_their_scale_matters(sample, count, options):
    docs = [*sample[0][:count], sample[0][99][:1]]
    small = voroprune.shrink(docs, **options)
    assert np.array_equal(small[count], docs[-1])
    assert "divided" not in str(small.report)


def test_folding_divides_every_score_by_one_factor(sample):
    docs, queries = [*sample[0][:80], sample[0][81][:1]], sample[1]
    free, folded = (voroprune.shrink(docs, keep=0.125, norms=norms) for norms in ("free", "folded"))
    np.testing.assert_allclose(norms_of(folded), 1, atol=2e-3)
    radius = folded.profile.learned["radius"]
    assert f"{radius:.3g}" in folded.report.notes[0]
    axis = folded.profile.learned["axis"]
    ours, theirs = (c.vectors - np.outer(c.vectors @ axis, axis) for c in (folded, free))
    assert np.median(np.abs(radius * ours - theirs)) < 0.005
    np.testing.assert_allclose(radius * ours[-1], theirs[-1], atol=2e-3)  # not reduced, yet scaled
    assert np.corrcoef(*(voroprune.maxsim(queries, c).ravel() for c in (free, folded)))[0, 1] > 0.97


def test_unit_scores_fall_about_as_far_as_those_of_ward(sample):
    docs, queries, _ = sample
    best = np.argsort(-voroprune.maxsim(queries, docs))[:, :10]
    refit, ward = (
        np.take_along_axis(
            voroprune.maxsim(queries, voroprune.shrink(docs, keep=0.125, method=m, norms="unit")),
            best,
            1,
        ).mean()
        for m in ("refit", "ward")
    )
    assert refit >= 0.96 * ward


@pytest.mark.parametrize("method", ["refit", "ward"])
def test_members_name_the_vector_of_every_token(sample, method):
    docs = [np.pad(doc, ((2, 1), (0, 0))) for doc in sample[0][:10]]
    small = voroprune.shrink(docs, keep=0.2, method=method)
    for doc, vectors, positions, members in zip(
        docs, small, small.positions, small.members, strict=True
    ):
        assert np.array_equal(members < 0, ~doc.any(axis=1))
        assert members[positions].tolist() == list(range(len(vectors)))
        assert np.mean((doc[2:-1] @ vectors.T).argmax(axis=1) == members[2:-1]) > 0.85


@pytest.mark.parametrize("method", ["refit", "ward"])
@pytest.mark.parametrize("norms", ["unit", "free"])
def test_orthogonal_and_opposite_vectors_are_never_plainly_averaged(method, norms):
    x, y = np.eye(8)[:2]
    small = voroprune.shrink([[x, y], [x, -x]], keep=0.5, method=method, norms=norms)
    assert small[0][0] @ x == pytest.approx(small[0][0] @ y, abs=0.1)
    assert np.linalg.norm(small[0]) > 0.99
    assert abs(small[1][0] @ x) > 0.1
    if norms == "unit":
        np.testing.assert_allclose(norms_of(small), 1, atol=1e-5)


@pytest.mark.parametrize("norms", ["unit", "free", "folded"])
@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_copies_merge_without_changing_a_score(norms, effort):
    (distinct,) = random_docs([3], width=64)
    docs = [distinct[[0] * 9], distinct[:1], distinct[[0, 1, 2] * 6]]
    small = voroprune.shrink(docs, keep=0.5, per_doc=True, norms=norms, effort=effort)
    assert small.lengths.tolist() == [5, 1, 9]
    queries = [*distinct[:, None]]
    np.testing.assert_allclose(
        voroprune.maxsim(queries, small), voroprune.maxsim(queries, docs), atol=1e-3
    )
    assert_same(voroprune.shrink(docs, keep=1, norms=norms, effort=effort), docs)


@settings(max_examples=120)
@given(
    documents(),
    st.sampled_from(
        [("refit", n) for n in ("unit", "free", "folded")] + [("ward", "unit"), ("ward", "free")]
    ),
    st.integers(1, 12),
    st.integers(0, 1),
)
def test_any_document_gives_finite_vectors_that_are_not_padding(doc, choice, count, protect):
    method, norms = choice
    small = voroprune.shrink([doc], max_per_doc=count, method=method, norms=norms, protect=protect)
    assert len(small[0]) == min(count, doc.any(axis=1).sum())
    assert np.isfinite(small.vectors).all()
    assert small.vectors.any(axis=1).all()
    assert np.isfinite(small.report.to_dict()["mean_error"])
    if norms != "free":
        np.testing.assert_allclose(norms_of(small), 1, atol=0.011)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_scale_of_the_input_does_not_change_the_quality(sample, scale):
    docs = [doc.astype("f4") for doc in sample[0][:60]]
    expected = voroprune.shrink(docs, keep=0.2, norms="free")
    small = voroprune.shrink([doc * np.float32(scale) for doc in docs], keep=0.2)
    assert np.abs(small.lengths - expected.lengths).sum() <= 4
    assert small.report.mean_error / scale == pytest.approx(expected.report.mean_error, rel=0.03)


def test_documents_shrunk_one_at_a_time_match_pooling(sample, overlap):
    docs, queries, _ = sample
    alone = [voroprune.shrink([doc], keep=0.2)[0] for doc in docs]
    pooled = overlap(keep=0.2, per_doc=True, method="ward")
    assert voroprune.evaluate(docs, alone, queries).overlap.value > pooled - 0.005


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probes": 1000}, "not a count"),
        ({"relu": True}, "relu does not apply to the method 'refit'"),
        ({"norms": "long"}, "norms must be one of"),
        ({"method": "ward", "norms": "folded"}, "'refit' only"),
        ({"method": "ward", "effort": "high"}, "effort does not apply"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        voroprune.shrink(random_docs([10]), keep=0.5, **options)
