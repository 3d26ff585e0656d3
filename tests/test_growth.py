"""Targets that carry their profile, and collections that grow after they were shrunk."""

import io
import json
import pickle
import shlex
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from plaid_files import build, stored
from reference import assert_same, in_cone, random_docs, unit

import voroprune
from voroprune import Collection, InputError, Profile
from voroprune.recognition.look import Sign
from voroprune.stores import open_store
from voroprune.stores.base import RECORD
from voroprune.stores.file_target import FileTarget

OLD = 300
RUNS = {
    "folded": {},
    "unit": {"norms": "unit"},
    "free": {"norms": "free"},
    "ward": {"method": "ward"},
    "voronoi": {"method": "voronoi", "keep": 0.125},
}


@pytest.fixture
def halves(sample):
    return sample[0][:OLD], sample[0][OLD:]


@pytest.fixture
def small(halves, tmp_path):
    """A Parquet folder, which grows by a part."""
    (tmp_path / "full").mkdir()
    voroprune.write(halves[0], tmp_path / "full/part-0.parquet")

    def shrunk(**options):
        voroprune.shrink(tmp_path / "full", tmp_path / "small", **{"keep": 0.25} | options)
        return tmp_path / "small"

    return shrunk


def append(folder, docs, number=1):
    """As a user would: ids and vectors, and none of voroprune's own columns."""
    plain = Collection(
        docs.vectors, docs.lengths, docs.ids, {"token_ids": docs.token_data["token_ids"]}
    )
    voroprune.write(plain, folder / f"part-{number}.parquet")


def arrays_in(content):
    """Every array of a .npz file, and of those within it."""
    for array in np.load(io.BytesIO(content)).values():
        is_file = array.dtype == np.uint8 and zipfile.is_zipfile(io.BytesIO(array.tobytes()))
        yield from arrays_in(array.tobytes()) if is_file else [array]


def closest(content, vectors):
    rows = [a.reshape(-1, 128) for a in arrays_in(content) if a.shape[-1:] == (128,) and a.any()]
    rows = np.vstack([np.ones((1, 128)), *rows]).astype("f4")
    return np.abs(unit(rows[rows.any(axis=1)]) @ unit(vectors.astype("f4")).T).max()


@pytest.mark.parametrize(
    "name", ["small.npz", "small.parquet", "small", "small.lance", "qdrant:db"]
)
def test_every_target_is_a_profile(halves, tmp_path, monkeypatch, require, name):
    require({"small.lance": "lancedb", "qdrant:db": "qdrant_client"}.get(name, "numpy"))
    monkeypatch.chdir(tmp_path)
    first = voroprune.shrink(halves[0][:100], name, keep=0.25)
    later = voroprune.shrink(halves[1], profile=name)
    assert_same(later, voroprune.shrink(halves[1], profile=first.profile.portable()))
    assert np.array_equal(later.lengths, voroprune.shrink(halves[1], profile=first.profile).lengths)
    assert first.report.notes[-1].startswith("Add documents with: ")
    assert set(voroprune.read(name).metadata) <= set(halves[0].metadata)


@pytest.mark.parametrize(
    "options",
    [{}, {"effort": "fast"}, {"method": "voronoi-corpus"}, "queries", "probes", "voronoi's probes"],
    ids=str,
)
def test_a_record_is_small_and_holds_no_vectors(sample, tmp_path, options):
    docs, queries, _ = sample
    if isinstance(options, str):
        method = "voronoi" if "voronoi" in options else "refit"
        options = {options.split()[-1]: queries, "method": method}
    result = voroprune.shrink(docs, tmp_path / "small", keep=0.25, **options)
    content, vectors = (tmp_path / "small" / RECORD).read_bytes(), np.vstack([*docs, *queries])
    assert len(content) < 64_000
    assert closest(content, vectors) < 0.95  # a leading direction may lie near [CLS]
    assert voroprune.shrink(docs, profile=tmp_path / "small").report.kept == pytest.approx(
        0.25, abs=0.02
    )
    if options.get("method", "refit") != "refit":  # these are stored as they are
        assert closest(result.profile.to_bytes(), vectors) > 0.99


@pytest.mark.parametrize("geometry", ["plain", "cone"])
def test_later_documents_score_like_the_first(sample, geometry):
    docs, queries = sample[:2] if geometry == "plain" else in_cone(*sample[:2])
    profile = voroprune.shrink(docs[::2], keep=0.125).profile
    level = profile.portable()
    learned = {name: array for name, array in level.learned.items() if name != "stretch"}
    unlevelled = Profile(level.settings, level.budget, level.cut, level.width, learned)
    full = voroprune.maxsim(queries, docs[1::2])
    best = np.argsort(-full)[:, :10]
    exact, later, raw = (
        np.take_along_axis(
            voroprune.maxsim(queries, voroprune.shrink(docs[1::2], profile=each)), best, 1
        )
        for each in (profile, level, unlevelled)
    )
    assert abs(later.mean() - exact.mean()) < abs(raw.mean() - exact.mean()) / 2


@pytest.mark.parametrize("run", RUNS)
def test_only_documents_that_came_in_unshrunk_are_shrunk(small, halves, tmp_path, run):
    grown, new = small(**RUNS[run]), halves[1]
    before, expected = voroprune.read(grown), voroprune.shrink(new, profile=grown)
    append(grown, expected[:17], 1)
    append(grown, new[17:], 2)
    result = voroprune.shrink(grown, tmp_path / "again")
    assert result.report.left_alone == OLD + 17
    assert result.vectors.tobytes() == before.vectors.tobytes() + expected.vectors.tobytes()
    assert_same(result.positions[:OLD], before.positions)
    assert_same(result.positions[-17:], expected.positions[-17:])
    assert_same((result.members or ())[:OLD], before.members or ())
    third = voroprune.shrink(tmp_path / "again", tmp_path / "third")
    assert (third.report.left_alone, third.report.kept) == (len(third), 1)
    assert_same(voroprune.shrink(new, profile=tmp_path / "third"), expected)


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(("first", "shrunk", "full"), [(200, 3, 100), (200, 0, 134), (4, 20, 0)])
def test_a_few_of_one_kind_are_told_from_many_of_the_other(
    sample, tmp_path, run, first, shrunk, full
):
    docs, grown = sample[0], tmp_path / "small"
    (tmp_path / "full").mkdir()
    voroprune.write(docs[:first], tmp_path / "full/part-0.parquet")
    voroprune.shrink(tmp_path / "full", grown, **{"keep": 0.25} | RUNS[run])
    append(grown, later := voroprune.shrink(docs[200 : 200 + shrunk], profile=grown), 1)
    append(grown, docs[len(docs) - full :], 2)
    result = voroprune.shrink(grown)
    assert_same(result[first : first + shrunk], later)
    # Among shrunk ones, a full document that repeats next to nothing may pass for one of them.
    assert result.report.left_alone <= first + shrunk + (shrunk > 0 and run != "folded")


@pytest.mark.parametrize("budget", [{"max_per_doc": 12}, {"keep": 0.2, "per_doc": True}])
def test_documents_that_repeat_nothing_still_meet_a_budget_of_their_own(sample, budget):
    profile = voroprune.shrink(sample[0], method="ward", **budget).profile
    assert voroprune.shrink(random_docs([100] * 40, 128), profile=profile).lengths.max() <= 20


def test_marks_outlast_deleting_reordering_and_another_type(small, halves, tmp_path, rng):
    grown = small(method="first-k")  # whose documents look like any short ones
    voroprune.write(grown, tmp_path / "wide.npz", dtype="float32")
    table = pq.read_table(grown / "part-0.parquet")
    pq.write_table(table.take(rng.permutation(OLD)[:200]), grown / "part-0.parquet")
    append(grown, halves[1])
    assert voroprune.shrink(grown).report.left_alone == 200
    assert voroprune.shrink(tmp_path / "wide.npz").report.left_alone == OLD


def test_an_index_that_was_encoded_again_is_shrunk_as_well_as_before(sample, tmp_path):
    docs, queries, _ = sample
    build(tmp_path / "full", docs, nbits=4)
    first = voroprune.shrink(tmp_path / "full", tmp_path / "small", keep=0.125, nbits=4)
    (tmp_path / "small" / RECORD).rename(tmp_path / "full" / RECORD)
    again = voroprune.shrink(tmp_path / "full", tmp_path / "again", nbits=4)
    assert np.array_equal(again.lengths, first.lengths)
    overlaps = [
        voroprune.evaluate(tmp_path / "full", s, queries).overlap.value for s in (first, again)
    ]
    assert overlaps[1] == pytest.approx(overlaps[0], abs=0.015)
    with pytest.raises(InputError, match="stay byte for byte; drop nbits"):
        voroprune.shrink(tmp_path / "again", tmp_path / "third", nbits=1)
    voroprune.shrink(tmp_path / "again", tmp_path / "third")
    assert_same(stored(tmp_path / "third"), stored(tmp_path / "again"))


@pytest.mark.parametrize("run", RUNS)
def test_a_profile_leaves_shrunk_documents_alone(halves, tmp_path, run):
    options = {"keep": 0.25} | RUNS[run]
    first = voroprune.shrink(halves[0], save_profile=tmp_path / "p", **options)
    later = voroprune.shrink(halves[1], profile=tmp_path / "p")
    for docs in (first, list(first), later, list(later)):
        assert_same(voroprune.shrink(docs, profile=tmp_path / "p"), docs)
    assert_same(
        voroprune.shrink(halves[0], profile=pickle.loads(pickle.dumps(first.profile))), first
    )


@pytest.mark.parametrize("run", RUNS)
def test_short_documents_are_not_taken_for_shrunk_ones(small, halves, run):
    grown = small(**RUNS[run])
    titles = [doc[:14] for doc in halves[1]]
    assert voroprune.shrink(titles, profile=grown).report.left_alone == 0


def test_a_budget_or_another_profile_never_shrinks_twice_by_accident(small, halves, tmp_path):
    grown, other = small(), voroprune.shrink(halves[1], keep=0.5).profile
    with pytest.raises(InputError, match="under another profile"):
        voroprune.shrink(grown, profile=other)
    twice = voroprune.shrink(grown, tmp_path / "twice", keep=0.5)
    assert "shrunk already" in str(twice.report)
    assert twice.report.how_to_add is None
    assert_same(voroprune.shrink(grown, profile=twice.profile), twice)
    with pytest.raises(InputError, match="shrunk twice"):
        voroprune.shrink(halves[1], profile=tmp_path / "twice")
    append(grown, halves[1])
    with pytest.raises(InputError, match=r"300 of its documents are shrunk already.*other 34"):
        voroprune.shrink(grown, keep=0.25)
    voroprune.shrink(grown, tmp_path / "copy", keep=1)
    assert voroprune.shrink(tmp_path / "copy").report.left_alone == OLD


def test_info_and_evaluate_tell_of_a_mixture(small, halves, sample, command):
    grown = small()
    assert json.loads(command("info", grown, "--json")[1])["warning"] is None
    assert not voroprune.evaluate(halves[0], grown, sample[1]).notes
    append(grown, halves[1])
    facts = json.loads(command("info", grown, "--json")[1])
    assert (facts["shrunk_documents"], facts["unshrunk_documents"]) == (300, 34)
    assert "mixes 300" in str(voroprune.curve(grown, keep=[0.5], method=["ward"]))
    with pytest.raises(InputError, match="no full version to measure against"):
        voroprune.shrink(grown, queries=sample[1])
    for docs in (grown, voroprune.read(grown)):
        assert "mixes 300 shrunk documents with 34" in str(
            voroprune.evaluate(sample[0], docs, sample[1])
        )


def test_the_last_line_of_shrink_is_a_command_that_works(halves, command, tmp_path):
    voroprune.write(halves[0][:50], "full.npz")
    voroprune.write(halves[1], "MORE_DOCUMENTS")
    last = command("shrink", "full.npz", "it's $small.npz", "--keep", "0.25")[1].splitlines()[-1]
    assert command(*shlex.split(last.removeprefix("Add documents with: "))[1:])[0] == 0
    assert len(voroprune.read("MORE_SHRUNK").vectors) < 0.35 * len(halves[1].vectors)


def test_a_store_with_little_room_keeps_the_marks_that_it_needs(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(FileTarget, "most_marks", 40)
    docs = [*sample[0], *random_docs([2] * 9, 128, dtype="f2")]  # too short to have a look
    voroprune.shrink(docs, tmp_path / "small", keep=0.25, method="ward")
    assert len(Profile.load(tmp_path / "small").recogniser.marks) == 40
    assert voroprune.shrink(tmp_path / "small").report.left_alone == len(docs)


def test_a_dot_product_store_keeps_the_scale_of_scores(sample, tmp_path, require):
    require("qdrant_client")
    docs, queries, _ = sample
    small = voroprune.shrink(docs, f"qdrant:{tmp_path}/db", keep=0.25)
    order = np.argsort(docs.ids)[np.searchsorted(np.sort(docs.ids), small.ids)]
    before, after = voroprune.maxsim(queries, docs.take(order)), voroprune.maxsim(queries, small)
    assert small.report.norms == "free"
    assert after.max(axis=1).mean() == pytest.approx(before.max(axis=1).mean(), rel=0.06)


def test_what_carries_no_profile_says_so(halves, tmp_path):
    voroprune.write(halves[1], tmp_path / "full")
    with pytest.raises(InputError, match="give a budget"):
        voroprune.shrink(tmp_path / "full")
    with pytest.raises(InputError, match="carries none"):
        voroprune.shrink(halves[1], profile=tmp_path / "full")
    voroprune.shrink(halves[1], tmp_path / "small", keep=0.5)
    content = open_store(tmp_path / "small").record()
    for size in range(0, len(content), 997):
        (tmp_path / "small" / RECORD).write_bytes(content[: size + 1])
        with pytest.raises(InputError, match=r"small: its record: damaged.*remove the record"):
            voroprune.shrink(tmp_path / "small")


def test_a_profile_refuses_another_model_and_options_that_it_has_settled(halves, tmp_path):
    old, new = (
        docs.replaced(metadata={"model": np.array(m)}) for docs, m in zip(halves, "ab", strict=True)
    )
    voroprune.shrink(old[:30], tmp_path / "small", keep=0.25, protect=2, seed=1, per_doc=True)
    with pytest.raises(InputError, match="model of the profile is 'a'"):
        voroprune.shrink(new, profile=tmp_path / "small")
    with pytest.raises(InputError, match="model of the probes is 'b'"):
        voroprune.rank(old[:3], probes=new)
    for option in ({"protect": 0}, {"seed": 0}, {"per_doc": False}):
        with pytest.raises(InputError, match=f"another {next(iter(option))} setting"):
            voroprune.shrink(old[30:40], profile=tmp_path / "small", **option)
    assert voroprune.shrink(old[30:40], profile=tmp_path / "small", protect=2).report.kept < 0.3


def test_a_document_that_lost_nothing_makes_no_batch_look_shrunk(sample):
    docs = [*sample[0], sample[0][0][:1]]
    small = voroprune.shrink(docs, keep=0.75, method="ward")
    is_like = small.profile.recogniser.look.signs(sample[0]) >= Sign.LIKELY
    likely = np.flatnonzero(is_like & (small.lengths[:-1] < sample[0].lengths))
    assert len(likely) >= 6
    part = [*likely[:6].tolist(), len(docs) - 1]
    again = voroprune.shrink([docs[index] for index in part], profile=small.profile)
    assert_same(again, [small[index] for index in part])
