"""A store that is added as one file, for a format that is itself one file."""

import numpy as np
from reference import assert_same, random_docs

import voroprune
from voroprune import stores

MODULE = """
import json

import numpy as np

from voroprune.core.collection import Collection
from voroprune.stores.base import Store
from voroprune.stores.local import LocalTarget

class LinesStore(Store):
    format = "lines"

    def __init__(self, path):
        self.name, self.path, self.files = str(path), path, [path]
        *self.rows, self.last = map(json.loads, path.read_text().splitlines())

    def sizes(self):
        return np.array([np.size(vectors) for _, _, vectors in self.rows])

    def blocks(self, indices=None):
        for index, (id_, dtype, vectors) in enumerate(self.rows):
            yield index, Collection(np.array(vectors, dtype), [len(vectors)], ids=[id_])

    def record(self):
        return bytes.fromhex(self.last)

class LinesTarget(LocalTarget):
    takes_dtype = True

    def build(self, batches, path):
        pairs = (pair for batch in batches for pair in zip(batch.ids.tolist(), batch))
        rows = [[id_, document.dtype.name, document.tolist()] for id_, document in pairs]
        path.write_text("\\n".join(map(json.dumps, [*rows, self.record().hex()])))

    def opened(self):
        return LinesStore(self.path)

STORE, TARGET = LinesStore, LinesTarget
"""


def test_a_single_file_is_overwritten_and_serves_as_a_profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lines_store.py").write_text(MODULE)
    monkeypatch.setattr(stores, "__path__", [*stores.__path__, str(tmp_path)])
    docs = dict(zip("abc", random_docs([8, 12, 16]), strict=True))
    voroprune.write(docs, "full.lines")
    voroprune.shrink("full.lines", "small.lines", keep=0.5, method="ward", dtype="float16")
    assert voroprune.read("small.lines").vectors.dtype == np.float16
    small = voroprune.shrink("full.lines", "small.lines", keep=0.25, method="ward", overwrite=True)
    assert small.ids.tolist() == ["a", "b", "c"]
    assert_same(voroprune.shrink(docs, profile="small.lines"), small)
    assert voroprune.shrink("small.lines").report.left_alone == 3
