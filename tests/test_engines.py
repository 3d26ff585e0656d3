"""Indexes that the real engines build, and then load, search and update after shrinking."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from plaid_files import contents

import voroprune
from voroprune.stores.base import RECORD

BUILDS = {
    "colbert": ("colbert", {"nbits": 2, "chunk": 25}),
    "colbert, 1 bit": ("colbert", {"nbits": 1}),
    "fast-plaid": ("fast-plaid", {"nbits": 4, "chunk": 25}),
    "fast-plaid, frozen, 8 bits": ("fast-plaid", {"nbits": 8, "freeze": True}),
    "fast-plaid 1.4": ("fast-plaid-1.4", {"nbits": 2, "chunk": 25}),
    "pylate": ("pylate", {"use_fast": True}),
    "pylate on colbert": ("pylate", {"use_fast": False, "nbits": 2}),
}
COUNT = 60


@pytest.fixture(scope="module")
def files(sample, tmp_path_factory):
    folder, docs = tmp_path_factory.mktemp("vectors"), sample[0]
    parts = {"docs": docs[:COUNT], "new": docs[COUNT : COUNT + 3], "queries": sample[1][:4]}
    for name, part in (
        parts | {"asks for new": docs[COUNT : COUNT + 1], "asks for 5": docs[5:6]}
    ).items():
        voroprune.write(part, folder / f"{name}.npz")
    return lambda name: folder / f"{name}.npz"


@pytest.fixture(scope="module", params=BUILDS)
def built(request, engine, files, sample, tmp_path_factory):
    """An engine, and an index of its own from which it has deleted the second document."""
    name, options = BUILDS[request.param]
    folder, process = tmp_path_factory.mktemp("indexes") / "full", engine(name)
    process.build(folder, files("docs"), **options)
    if not options.get("freeze"):
        process.delete(folder, [str(sample[0].ids[1]) if name == "pylate" else 1])
    return process, folder


def assert_scores_are_maxsim(process, folder, queries):
    index = voroprune.read(folder)
    exact, ids = voroprune.maxsim(queries, index), index.ids.tolist()
    found = process.search(folder, queries)["hits"]
    for scores, hits in zip(exact, found, strict=True):
        assert len(hits) >= 5
        np.testing.assert_allclose(
            [s for _, s in hits], [scores[ids.index(i)] for i, _ in hits], rtol=2e-3
        )
        assert scores[ids.index(hits[0][0])] > scores.max() - 0.05
    return [[id_ for id_, _ in hits] for hits in found]


def assert_size_follows_the_vectors(before, after, report, nbits):
    """More bits can make a target outgrow its source, so each kind of file has its own bound."""
    metadata = next(data for name, data in before.items() if Path(name).name == "metadata.json")
    nbits = nbits or int(re.search(rb'"nbits": ?(\d)', metadata)[1])
    sizes, vectors = {name: len(data) for name, data in after.items()}, report.vectors_after
    assert report.disk_bytes_after == sum(sizes.values())
    residuals = [sizes.pop(name) for name in after if "residuals" in name]
    codes = [sizes.pop(name) for name in after if "codes" in name]
    header = 1000
    assert 0 < sum(residuals) - vectors * 128 * nbits // 8 < header * len(residuals)
    assert sum(codes) < vectors * 8 + header * len(codes)
    assert sizes.pop(RECORD) < 30_000
    assert sum(sizes.values()) < sum(len(before[name]) for name in sizes) + header


@pytest.mark.parametrize("options", [{"method": "voronoi"}, {}, {"nbits": 4}], ids=str)
def test_an_engine_searches_and_updates_what_we_write(built, files, sample, tmp_path, options):
    (process, full), small, names = built, tmp_path / "small", sample[0].ids.tolist()
    before = contents(full)
    result = voroprune.shrink(full, small, keep=0.4, **options)
    assert contents(full) == before
    assert result.ids.tolist() == voroprune.read(full).ids.tolist()
    assert result.report.kept == pytest.approx(0.4, abs=0.001)
    assert_size_follows_the_vectors(before, contents(small), result.report, options.get("nbits"))
    assert_scores_are_maxsim(process, small, files("queries"))

    fifth = assert_scores_are_maxsim(process, small, files("asks for 5"))[0][0]
    if process.name.startswith("fast"):
        assert process.names(small)[fifth] == names[5]
    else:
        assert fifth == (names[5] if process.name == "pylate" else 5)
    written, note = voroprune.read(small), (small / RECORD).read_bytes()
    process.add(small, files("new"))
    process.delete(small, [fifth])
    assert fifth not in assert_scores_are_maxsim(process, small, files("asks for 5"))[0] or (
        process.name.startswith("fast") and names[5] not in process.names(small)
    )
    updated = voroprune.read(small)
    newest = assert_scores_are_maxsim(process, small, files("asks for new"))[0][0]
    assert newest == updated.ids[-3]
    assert updated.lengths[-3:].tolist() == sample[0].lengths[COUNT : COUNT + 3].tolist()
    others = written.take(np.flatnonzero(written.ids != fifth))
    assert np.array_equal(updated[:-3].vectors, others.vectors)
    assert (small / RECORD).read_bytes() == note
    with pytest.raises(voroprune.InputError, match="3 of its documents came in after"):
        voroprune.shrink(full, small, keep=0.4, overwrite=True)


def test_what_an_engine_decodes_is_what_we_do(built, files, tmp_path):
    process, full = built
    assert_scores_are_maxsim(process, shutil.copytree(full, tmp_path / "copy"), files("queries"))


@pytest.mark.parametrize(
    ("builder", "reader"), [("fast-plaid", "fast-plaid-1.4"), ("fast-plaid-1.4", "fast-plaid")]
)
def test_either_fast_plaid_reads_what_came_from_the_other(engine, files, tmp_path, builder, reader):
    """The source has grown new centroids, has a buffer, and has lost all of its first chunk."""
    process, full = engine(builder), tmp_path / "full"
    process.build(full, files("docs"), nbits=2, chunk=25, start_from_scratch=0)
    process.add(full, files("new"), buffer_size=1, start_from_scratch=0)
    process.add(full, files("asks for 5"), start_from_scratch=0)
    process.delete(full, list(range(25)))
    voroprune.shrink(full, tmp_path / "small", keep=0.5)
    assert (full / "buffer.npy").exists()
    assert_scores_are_maxsim(engine(reader), tmp_path / "small", files("queries"))


@pytest.mark.parametrize("name", ["fast-plaid", "fast-plaid-1.4"])
def test_new_centroids_leave_a_targets_documents_as_they_are(engine, files, tmp_path, name):
    process, full, small = engine(name), tmp_path / "full", tmp_path / "small"
    process.build(full, files("docs"), nbits=2)
    voroprune.shrink(full, small, keep=0.4, method="ward")
    written, note = voroprune.read(small), (small / RECORD).read_bytes()
    process.add(small, files("asks for 5"))
    process.add(small, files("new"), buffer_size=2)
    process.delete(small, [0])
    assert len(np.load(small / "centroids.npy")) > len(np.load(full / "centroids.npy"))
    assert np.array_equal(voroprune.read(small)[:-4].vectors, written[1:].vectors)
    assert (small / RECORD).read_bytes() == note
    assert_scores_are_maxsim(process, small, files("asks for new"))


def test_overwriting_takes_what_an_engine_has_left(built, files, tmp_path):
    (process, full), small = built, tmp_path / "small"
    voroprune.shrink(full, small, keep=0.4, method="ward")
    process.delete(small, voroprune.read(small).ids[5:6].tolist())
    process.search(small, files("queries"))
    again = voroprune.shrink(full, small, keep=0.2, method="ward", overwrite=True)
    assert len(voroprune.read(small).vectors) == again.report.vectors_after


def test_colbert_variants(engine, files, tmp_path):
    """Loaded by memory map, and with the inverted file's old name."""
    process, full = engine("colbert"), tmp_path / "full"
    process.build(full, files("docs"), nbits=2)
    voroprune.shrink(full, small := tmp_path / "small", keep=0.25)
    mapped = process.search(small, files("queries"), load_index_with_mmap=True)["hits"]
    assert mapped == process.search(small, files("queries"))["hits"]

    (full / "ivf.pid.pt").rename(full / "ivf.pt")
    voroprune.shrink(full, tmp_path / "other", keep=0.25)
    assert contents(tmp_path / "other")["ivf.pid.pt"] == contents(small)["ivf.pid.pt"]

    data = bytearray((full / "0.residuals.pt").read_bytes())
    data[5000] ^= 1
    (full / "0.residuals.pt").write_bytes(data)
    with pytest.raises(voroprune.InputError, match=r"0\.residuals\.pt: damaged"):
        voroprune.read(full)


@pytest.mark.parametrize("build", ["fast-plaid 1.4", "pylate", "pylate on colbert", "colbert"])
def test_the_printed_line_adds_shrunk_documents(engine, files, sample, tmp_path, command, build):
    (name, options), small = BUILDS[build], tmp_path / "the small one"
    (process := engine(name)).build(tmp_path / "full", files("docs"), **options)
    line = voroprune.shrink(tmp_path / "full", small, keep=0.4, method="ward").report.how_to_add
    if "colbert" in build:
        process.add(small, files("new"))
        assert command(*shlex.split(line, comments=True)[1:])[0] == 0
        small = tmp_path / "NEW"
    else:
        process.run(small, files("new"), line)
    grown, full_lengths = voroprune.read(small), sample[0].lengths[COUNT : COUNT + 3]
    assert len(grown) == COUNT + 3
    assert 0.25 < grown.lengths[-3:].sum() / full_lengths.sum() < 0.55
    assert assert_scores_are_maxsim(process, small, files("asks for new"))[0][0] == grown.ids[-3]
