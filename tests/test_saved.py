"""Rankings and profiles."""

import json
from pathlib import Path

import numpy as np
import pytest
from reference import assert_same, random_docs

import voroprune
from voroprune import InputError, Profile, Ranking

BUDGETS = [
    {"keep": 0.3},
    {"keep": 0.3, "per_doc": True},
    {"max_error": 0.02},
    {"keep": 0.4, "min_per_doc": 5, "max_per_doc": 8},
    {"keep": 0.3, "protect": 2},
]


@pytest.fixture
def docs():
    return [np.pad(doc, ((2, 1), (0, 0))) for doc in random_docs([20, 0, 35, 1, 12])]


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("probes", [500, random_docs([300])[0]])
def test_a_saved_ranking_serves_any_budget(tmp_path, docs, budget, probes):
    options = {"probes": probes, "relu": True, "seed": np.int64(3)}
    voroprune.rank(docs, **options).save(tmp_path / "order")
    small = voroprune.shrink(docs, ranking=tmp_path / "order", **budget)
    expected = voroprune.shrink(docs, method="voronoi", **options, **budget)
    assert_same(small, expected)
    assert_same(small.positions, expected.positions)


def test_a_ranking_is_not_computed_again(docs, monkeypatch):
    ranking = voroprune.rank(docs, protect=1)
    monkeypatch.delattr("voroprune.methods.voronoi.removal_order")
    small = voroprune.shrink(docs, keep=0.2, ranking=ranking)
    assert np.array_equal(small.positions[2], np.sort(ranking.order[2][-len(small[2]) :]))


def test_a_ranking_of_another_collection_is_refused(docs):
    ranking = voroprune.rank(docs)
    nudged = [doc.copy() for doc in docs]
    nudged[2][7, 3] += 1e-4
    for other in (nudged, docs[:-1], docs[::-1]):
        with pytest.raises(InputError, match="made for another collection"):
            voroprune.shrink(other, keep=0.5, ranking=ranking)


@pytest.mark.parametrize("option", [{"seed": 1}, {"probes": 77}, {"relu": True}, {"norms": "free"}])
def test_an_option_that_a_ranking_has_settled_is_refused(docs, option):
    with pytest.raises(InputError, match=f"ranking was made with another {next(iter(option))}"):
        voroprune.shrink(docs, keep=0.5, ranking=voroprune.rank(docs), **option)


@pytest.mark.parametrize("budget", BUDGETS)
def test_a_profile_repeats_its_run_on_any_part(tmp_path, docs, method, budget):
    docs += [np.tile(row, (6, 1)) for row in random_docs([9], seed=1)[0]]  # ties at the cut
    expected = voroprune.shrink(docs, method=method, save_profile=tmp_path / "p", **budget)
    assert_same(voroprune.shrink(docs, profile=tmp_path / "p"), expected)
    profile = Profile.load(tmp_path / "p")
    assert_same([voroprune.shrink([doc], profile=profile)[0] for doc in docs], expected)


def test_later_documents_meet_the_same_cut(sample, method):
    earlier, later = sample[0][::2], sample[0][1::2]
    profile = voroprune.shrink(earlier, keep=0.25, method=method).profile
    small = voroprune.shrink(later, profile=profile)
    assert small.report.kept == pytest.approx(0.25, abs=0.03)
    if method == "voronoi":
        dearer = [(errors > profile.cut.cost).sum() for errors in voroprune.rank(later).errors]
        assert small.lengths.tolist() == dearer


def test_a_profile_is_refused_where_it_cannot_apply(docs, method):
    profile = voroprune.shrink(docs, keep=0.5, method=method).profile
    with pytest.raises(InputError, match="width 8"):
        voroprune.shrink(random_docs([5], width=8), profile=profile)
    with pytest.raises(InputError, match="drop keep"):
        voroprune.shrink(docs, profile=profile, keep=0.2)
    with pytest.raises(InputError, match="another max_per_doc"):
        voroprune.shrink(docs, profile=profile, max_per_doc=3)


def test_wrong_newer_and_damaged_files_are_refused(tmp_path, docs):
    path = tmp_path / "order.npz"
    voroprune.rank(docs).save(path)
    with pytest.raises(InputError, match="not a profile"):
        Profile.load(path)
    with np.load(path) as stored:
        arrays = dict(stored)
    newer = json.dumps(json.loads(str(arrays["voroprune"])) | {"version": 99})
    for changed, message in (
        (arrays | {"voroprune": newer}, "format 99.*upgrade"),
        (arrays | {"order": arrays["order"][1:]}, "damaged"),
        ({name: array for name, array in arrays.items() if name != "errors"}, "damaged"),
    ):
        np.savez(path, **changed)
        with pytest.raises(InputError, match=message):
            Ranking.load(path)


@pytest.mark.parametrize(
    "path",
    sorted(Path(__file__).parent.glob("format-*/*.[rp]*")),
    ids=lambda path: str(path.parts[-2:]),
)
def test_files_of_each_format_still_give_what_they_gave(path):
    """These files stand for what users have stored: never write them again."""
    folder, name = path.parent, path.name
    method, kind = name.split(".")
    options = {kind: folder / name} | ({"keep": 0.3} if kind == "ranking" else {})
    small = voroprune.shrink(folder / "docs.npz", **options)
    expected = voroprune.read(folder / f"{method}.npz")
    assert np.array_equal(small.lengths, expected.lengths)
    if method == "refit" and folder.name < "format-3":  # migrated: the same scale, not bytes
        docs = [doc for doc in voroprune.read(folder / "docs.npz") if len(doc)]
        now, then = (voroprune.maxsim(docs, side).max(axis=1).sum() for side in (small, expected))
        assert now == pytest.approx(then, rel=0.03)
    else:
        assert np.median(np.abs(small.vectors - expected.vectors)) < 1e-3


@pytest.mark.parametrize("norms", ["unit", "free"])
def test_a_migrated_profile_keeps_its_share_and_scale_on_new_documents(tmp_path, sample, norms):
    """The figures are what the release that wrote these profiles gave."""
    kept, score = {"unit": (2479, 10.66), "free": (2479, 13.59)}[norms]
    docs, queries = sample[0][40:], sample[1][40:]
    profile = Profile.load(Path(__file__).parent / f"format-2/pooled/{norms}.profile")
    small = voroprune.shrink(docs, profile=profile)
    best = np.argsort(-voroprune.maxsim(queries, docs))[:, :10]
    assert len(small.vectors) == kept
    found = np.take_along_axis(voroprune.maxsim(queries, small), best, 1).mean()
    assert found == pytest.approx(score, rel=0.03)
    profile.save(tmp_path / "again")
    assert_same(voroprune.shrink(docs, profile=tmp_path / "again"), small)


def test_a_ranking_of_another_collection_is_refused_even_if_all_is_kept(sample):
    with pytest.raises(InputError, match="another collection"):
        voroprune.shrink(sample[0][:3], keep=1, ranking=voroprune.rank(sample[0][3:6]))


@pytest.mark.parametrize("method", ["refit", "voronoi-corpus"])
def test_a_stored_target_knows_its_documents_and_shrinks_later_ones_as_it_did(method):
    folder = Path(__file__).parent / "format-4"
    assert voroprune.shrink(folder / f"{method}.npz").report.left_alone == 16
    later = voroprune.shrink(folder / "docs.npz", profile=folder / f"{method}.npz")
    expected = voroprune.read(folder / f"{method}-later.npz")
    assert np.array_equal(later.lengths, expected.lengths)
    assert np.median(np.abs(later.vectors - expected.vectors)) < 1e-3
