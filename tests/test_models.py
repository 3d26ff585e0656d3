"""Vectors of two models are never compared, where both models are named."""

import numpy as np
import pytest

import voroprune
from voroprune import Collection, InputError
from voroprune.core.models import recorded_model, require_same_model
from voroprune.stores import open_store


def made_by(model, count=20):
    vectors = np.random.default_rng(0).normal(size=(4 * count, 8)).astype("f4")
    metadata = {"model": np.array(model)} if model else {}
    return Collection(vectors, [4] * count, metadata=metadata)


@pytest.mark.parametrize("name", ["docs.npz", "docs.parquet", "folder"])
@pytest.mark.parametrize("model", ["lab/model", None])
def test_a_file_records_its_model(tmp_path, name, model):
    voroprune.write(made_by(model), tmp_path / name)
    assert recorded_model(open_store(tmp_path / name)) == model


@pytest.mark.parametrize(
    "other",
    [
        None,
        "mirror/ColBERTv2.0",
        "/models/colbertv2.0/",
        "C:\\models\\colbertv2.0",
        "/cache/hub/models--colbert-ir--colbertv2.0/snapshots/c1e84128",
    ],
)
def test_a_model_may_have_moved(other):
    require_same_model("colbert-ir/colbertv2.0", other, "queries.npz", "the queries")
    with pytest.raises(InputError, match=r"queries.npz: the model of the queries is 'lab/tuned'"):
        require_same_model(other or "colbertv2.0", "lab/tuned", "queries.npz", "the queries")


def test_folders_on_this_machine_are_told_by_their_weights(tmp_path):
    for folder, weights in (("a/final", b"1"), ("b/final", b"2"), ("copy", b"1")):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "model.safetensors").write_bytes(weights)
    require_same_model(str(tmp_path / "a/final"), str(tmp_path / "copy"), "q", "the queries")
    with pytest.raises(InputError, match="one model"):
        require_same_model(str(tmp_path / "a/final"), str(tmp_path / "b/final"), "q", "the queries")
