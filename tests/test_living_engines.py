"""A shrunk index that its real engine adds to, deletes from and searches, at default settings."""

import shutil

import living
import numpy as np
import pytest

import voroprune

BUILDS = {
    "colbert": {"nbits": 2},
    "fast-plaid": {"nbits": 4},
    "pylate": {"use_fast": True},
}


class Life:
    """An engine's index of the old documents, and the answers of that index grown unshrunk."""

    def __init__(self, process, sample, folder):
        self.process, self.folder, self.full = process, folder, folder / "full"
        self.parts = living.split(sample)
        self.ids = [*self.parts.old.ids.tolist(), *self.parts.new.ids.tolist()]
        process.build(self.full, self.file(self.parts.old), **BUILDS[process.name])
        # With its raw vectors, fast-plaid would build a small index anew at an add.
        without_raw = shutil.ignore_patterns("embeddings.npy")
        grown = shutil.copytree(self.full, folder / "unshrunk", ignore=without_raw)
        if process.name == "colbert":
            process.unpad(grown)
        self.grow(grown, self.parts.new)
        self.unshrunk = self.answers(grown)
        self._targets = {}

    def file(self, collection):
        voroprune.write(collection, self.folder / "given.npz", overwrite=True)
        return self.folder / "given.npz"

    def target(self, keep, folder):
        if keep not in self._targets:
            voroprune.shrink(self.full, made := self.folder / f"keep-{keep}", keep=keep)
            self._targets[keep] = made
        return shutil.copytree(self._targets[keep], folder / "small")

    def grow(self, index, new):
        self.process.add(index, self.file(new))
        gone = self.parts.gone
        is_named = self.process.name == "pylate"
        self.process.delete(index, gone if is_named else list(map(self.ids.index, gone)))

    def answers(self, index, count=None):
        found = self.process.search(index, self.file(self.parts.queries[:count]))["hits"]
        if self.process.name == "pylate":
            return [[id_ for id_, _ in hits] for hits in found]
        ids = self.process.names(index) if self.process.name == "fast-plaid" else self.ids
        return [[ids[pid] for pid, _ in hits] for hits in found]


@pytest.fixture(scope="module", params=BUILDS)
def life(request, engine, sample, tmp_path_factory):
    return Life(engine(request.param), sample, tmp_path_factory.mktemp("living"))


def assert_same(first, second):
    assert first.lengths.tolist() == second.lengths.tolist()
    assert np.array_equal(first.vectors, second.vectors)


@pytest.mark.parametrize("keep", living.KEEPS)
def test_documents_that_are_shrunk_and_then_added(life, keep, tmp_path, request):
    small = life.target(keep, tmp_path)
    life.grow(small, voroprune.shrink(life.parts.new, profile=small))
    voroprune.shrink(small, tmp_path / "again")
    assert_same(voroprune.read(tmp_path / "again"), voroprune.read(small))
    if life.process.name == "colbert":
        reason = "ColBERT lists them under their few vectors, and the old ones under all tokens"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True))
    living.assert_fair(life.parts, life.unshrunk, life.answers(small))


@pytest.mark.parametrize("keep", living.KEEPS)
def test_documents_that_are_added_and_then_shrunk(life, keep, tmp_path):
    grown, mended = life.target(keep, tmp_path), tmp_path / "mended"
    life.grow(grown, life.parts.new)
    voroprune.shrink(grown, mended)
    late = len(life.parts.new) - (life.process.name != "colbert")  # its deleted one stays, empty
    assert_same(voroprune.read(mended)[:-late], voroprune.read(grown)[:-late])
    living.assert_fair(life.parts, life.unshrunk, life.answers(mended))
    living.assert_crowded(life.parts, life.unshrunk, life.answers(grown, 40))
