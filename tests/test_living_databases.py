"""A shrunk collection that its database adds to, deletes from and searches, at default settings."""

from contextlib import nullcontext

import living
import numpy as np
import pytest
from qdrant_server import Server

import voroprune
from voroprune.stores import open_target

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Qdrant:
    """By cosine, which makes the default fold."""

    def __init__(self, require, server):
        self.url, qdrant = server.url, require("qdrant_client")
        self.client = qdrant.QdrantClient(server.url, check_compatibility=False)
        self.models = qdrant.models

    def place(self, name):
        return f"{self.url}/collections/{name}"

    def build(self, name, docs):
        multivector = self.models.MultiVectorConfig(comparator="max_sim")
        params = self.models.VectorParams(
            size=128, distance="Cosine", multivector_config=multivector
        )
        self.client.create_collection(name, params)
        self.add(name, docs)

    def add(self, name, docs):
        pairs = zip(docs.ids.tolist(), docs, strict=True)
        points = [self.models.PointStruct(id=id_, vector=doc.tolist()) for id_, doc in pairs]
        for start in range(0, len(points), 64):
            self.client.upsert(name, points[start : start + 64])

    def names_for_adding(self, name, docs):
        return {"client": self.client, "models": self.models, "ids": docs.ids.tolist()}

    def delete(self, name, ids):
        self.client.delete(name, ids)

    def answers(self, name, queries):
        found = (self.client.query_points(name, query.tolist(), limit=10) for query in queries)
        return [[point.id for point in each.points] for each in found]


class Lance:
    """With no vector index, where a search is by L2."""

    def __init__(self, require, folder):
        self.folder, self.base = folder, require("lancedb").connect(folder)

    def place(self, name):
        return str(self.folder / f"{name}.lance")

    def build(self, name, docs):
        voroprune.write(docs, self.place(name))

    def add(self, name, docs):
        pairs = zip(docs.ids.tolist(), docs, strict=True)
        self.base.open_table(name).add([{"id": id_, "vectors": doc.tolist()} for id_, doc in pairs])

    def names_for_adding(self, name, docs):
        rows = [{"id": id_} for id_ in docs.ids.tolist()]
        return {"table": self.base.open_table(name), "rows": rows}

    def delete(self, name, ids):
        self.base.open_table(name).delete(f"id in {tuple(ids)}")

    def answers(self, name, queries):
        table = self.base.open_table(name)
        found = (table.search(query.tolist()).select(["id", "_distance"]) for query in queries)
        return [each.limit(10).to_arrow()["id"].to_pylist() for each in found]


@pytest.fixture(scope="module")
def parts(sample):
    docs = voroprune.Collection(sample[0].vectors.astype("f4"), sample[0].lengths)
    return living.split((docs, *sample[1:]))


@pytest.fixture(scope="module", params=["qdrant", "lancedb"])
def life(request, require, parts, tmp_path_factory):
    """A database that holds the old documents as `full`, and its answers when grown unshrunk."""
    with (
        Server()
        if request.param == "qdrant" and require("qdrant_edge")
        else nullcontext() as server
    ):
        base = Qdrant(require, server) if server else Lance(require, tmp_path_factory.mktemp("db"))
        base.build("full", parts.old)
        for keep in living.KEEPS:
            for way in "ab":
                voroprune.shrink(base.place("full"), base.place(f"{way}{keep}"), keep=keep)
        base.add("full", parts.new)
        base.delete("full", parts.gone)
        yield base, base.answers("full", parts.queries)


@pytest.mark.parametrize("keep", living.KEEPS)
def test_documents_that_are_shrunk_and_then_added(life, parts, keep):
    (base, unshrunk), name = life, f"a{keep}"
    line = open_target(base.place(name)).how_to_add()
    exec(
        line,
        {"voroprune": voroprune, "embeddings": parts.new} | base.names_for_adding(name, parts.new),
    )
    base.delete(name, parts.gone)
    living.assert_fair(parts, unshrunk, base.answers(name, parts.queries))
    again = voroprune.shrink(base.place(name))
    assert again.report.left_alone == len(again) == 334 - len(parts.gone)


@pytest.mark.parametrize("keep", living.KEEPS)
def test_documents_that_are_added_and_then_shrunk(life, parts, keep):
    (base, unshrunk), grown, mended = life, f"b{keep}", f"mended{keep}"
    base.add(grown, parts.new)
    base.delete(grown, parts.gone)
    after = voroprune.shrink(base.place(grown), base.place(mended))
    before = voroprune.read(base.place(grown))
    old = np.flatnonzero(np.isin(before.ids, parts.old.ids))
    assert after.take(old).vectors.tobytes() == before.take(old).vectors.tobytes()
    living.assert_fair(parts, unshrunk, base.answers(mended, parts.queries))
    living.assert_crowded(parts, unshrunk, base.answers(grown, parts.queries[:40]))
