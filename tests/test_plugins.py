"""The plug-ins, called as their libraries call them."""

import json
from pathlib import Path

import numpy as np
import pytest
from plaid_files import build
from reference import assert_same
from test_growth import closest
from tiny_model import TEXTS

import voroprune
from voroprune import InputError


@pytest.fixture
def torch(require):
    return require("torch")


@pytest.fixture
def pooling(require):
    require("sentence_transformers")
    return require("voroprune.integrations.sentence_transformers").VoroprunePooling


@pytest.fixture
def pooler(require, colpali):
    return require("voroprune.integrations.colpali").VoroprunePooler


def left_padded(torch, docs):
    tensors = [torch.tensor(doc).bfloat16() for doc in docs]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_side="left")


def test_a_document_comes_out_the_same_in_any_batch(pooling, torch, sample, method, rng):
    """Unit vectors alone would hide a scale or a choice of norms that came from the whole batch."""
    docs, pool = [doc.astype("f4") for doc in sample[0][:7]], pooling(0.25, method=method).pool
    for index, scale in {0: 0.05, 2: 3, 5: 40}.items():
        docs[index] *= scale * rng.uniform(0.5, 2, (len(docs[index]), 1))
    docs = [torch.tensor(doc) for doc in docs]
    together = pool(docs)
    assert [len(doc) for doc in together] == [int(len(doc) / 4 + 0.5) for doc in docs]
    assert_same(together, [pool([doc])[0] for doc in docs])
    for doc, small in zip(docs, together, strict=True):
        assert 0.5 < small.norm(dim=1).mean() / doc.norm(dim=1).mean() < 2
    assert pool(docs, task="query") is docs


def test_a_profile_repeats_the_run_that_made_it(pooling, pooler, torch, sample):
    small = voroprune.shrink(sample[0], keep=0.25)
    docs = [torch.tensor(doc) for doc in sample[0][:9]]
    assert_same(pooling(profile=small.profile).pool(docs), small[:9])
    assert_same(pooler(profile=small.profile).pool_embeddings(docs), small[:9])
    with pytest.raises(InputError, match="nothing else"):
        pooling(0.5, profile=small.profile)


@pytest.mark.parametrize("says_so", [True, False])
def test_left_padding_and_bfloat16(pooler, pooling, torch, sample, says_so, method):
    batch, docs = left_padded(torch, sample[0][:4]), sample[0][:4]
    options = {"max_per_doc": 6, "protect": 1, "method": method}
    result = pooler(**options).pool_embeddings(batch, return_dict=True, padding=says_so)
    assert (result.pooled_embeddings.shape, result.pooled_embeddings.dtype) == (
        (4, 6, 128),
        torch.bfloat16,
    )
    for number, cells in enumerate(result.cluster_id_to_indices):
        first = batch.shape[1] - len(docs[number])
        assert torch.equal(result.pooled_embeddings[number, 0], batch[number, first])
        assert cells[0][0].tolist() == [first]
        members = sorted(torch.cat([rows for (rows,) in cells.values()]).tolist())
        assert members == list(range(first, batch.shape[1])) or method == "voronoi"
    side = "left" if says_so else "right"
    assert torch.equal(pooling(**options).pool(batch, padding_side=side), result.pooled_embeddings)


def test_without_a_corpus_refit_still_beats_the_librarys_pooling(pooling, require, torch, sample):
    docs, queries, _ = sample
    modules = require("sentence_transformers.multi_vector_encoder.modules")
    tensors = [torch.tensor(doc).float() for doc in docs]
    ours, theirs = pooling(1 / 7).pool(tensors), modules.HierarchicalTokenPooling(7).pool(tensors)
    assert sum(map(len, ours)) <= sum(map(len, theirs))
    overlaps = [voroprune.evaluate(docs, small, queries).overlap.value for small in (ours, theirs)]
    assert overlaps[0] > overlaps[1] + 0.01


def test_an_encoder_pools_and_is_saved_with_its_profile(pooling, require, model, tmp_path):
    kind, texts = require("sentence_transformers").MultiVectorEncoder, list(TEXTS.values())
    small = voroprune.shrink(kind(model[0]).encode_document(texts), keep=0.5, method="ward")
    encoder, module = kind(model[0]), pooling(profile=small.profile)
    assert_same(encoder.encode_document(texts, token_pooling=module), small)
    encoder.append(module).save(str(tmp_path))
    loaded = kind(str(tmp_path), trust_remote_code=True)
    assert_same(loaded.encode_document(texts), small)
    assert len(loaded.encode_query(texts)[0]) == 8


def test_text_queries_are_encoded_with_the_model_of_the_index(model, tmp_path, command):
    (tmp_path / "texts.tsv").write_text("".join(f"{id_}\t{text}\n" for id_, text in TEXTS.items()))
    qrels = {id_: {id_: 1} for id_ in list(TEXTS)[:4]}
    voroprune.encode("texts.tsv", "docs.npz", model=model[0])
    voroprune.encode("texts.tsv", "queries.npz", model=model[0], as_queries=True)
    small = voroprune.shrink("docs.npz", keep=0.3)
    expected = voroprune.evaluate("docs.npz", small, "queries.npz", qrels).measures
    assert voroprune.evaluate("docs.npz", small, "texts.tsv", qrels).measures == expected
    assert voroprune.evaluate("docs.npz", small, TEXTS, qrels).measures == expected

    build(tmp_path / "index", voroprune.read("docs.npz"), nbits=8, centroids=8)
    with pytest.raises(InputError, match="pass --model"):
        voroprune.evaluate("index", "index", "texts.tsv")
    build(tmp_path / "named", voroprune.read("docs.npz"), nbits=8, centroids=8, checkpoint=model[0])
    (tmp_path / "qrels").write_text("".join(f"{id_} 0 {id_} 1\n" for id_ in qrels))
    options = ("--queries", "texts.tsv", "--qrels", "qrels", "--ids", "texts.tsv", "--json")
    found = json.loads(command("evaluate", "named", "named", *options)[1])
    by_vectors = voroprune.evaluate("index", "index", "queries.npz", qrels, ids=list(TEXTS))
    assert found["measures"]["nDCG@10"]["full"] == by_vectors.measures["nDCG@10"].full > 0


def test_attention_is_what_each_token_receives(model, require, torch, tmp_path):
    (tmp_path / "texts.tsv").write_text("long\tcats chase mice all day\nshort\tdogs sleep\n")
    voroprune.encode(tmp_path / "texts.tsv", tmp_path / "docs.npz", model=model[0], attention=True)
    docs = voroprune.read(tmp_path / "docs.npz")
    bert = require("transformers").BertModel.from_pretrained(model[0], attn_implementation="eager")
    ids = torch.tensor(docs[1:].token_data["token_ids"])[None]
    expected = bert(ids, output_attentions=True).attentions[-1][0].mean(0).sum(0).detach()
    np.testing.assert_allclose(docs[1:].token_data["attention"], expected, rtol=1e-5)


def test_a_document_that_is_not_unit_changes_no_other(pooler, torch, sample, method):
    docs, pool = [torch.tensor(doc).float() for doc in sample[0][:3]], pooler(0.25, method=method)
    docs[1] *= 3
    alone = [pool.pool_embeddings([doc])[0] for doc in docs]
    assert_same(pool.pool_embeddings(docs), alone)
    assert alone[1].norm(dim=1).min() > 2


def test_a_saved_model_holds_no_corpus_vectors(pooling, torch, sample, tmp_path):
    small = voroprune.shrink(sample[0], tmp_path / "small", keep=0.25, queries=sample[1], protect=1)
    (tmp_path / "model").mkdir()
    pooling(profile=small.profile).save(str(tmp_path / "model"))
    assert sum(file.stat().st_size for file in (tmp_path / "model").iterdir()) < 64_000
    assert closest((tmp_path / "model/voroprune.profile").read_bytes(), sample[0].vectors) < 0.9
    docs = [torch.tensor(doc) for doc in sample[0][:5]]
    expected = voroprune.shrink(docs, profile=tmp_path / "small")
    assert_same(pooling.load(str(tmp_path / "model")).pool(docs), expected)
    assert_same(pooling(profile=tmp_path / "small").pool(docs), expected)
    with pytest.raises(InputError, match="another protect"):
        pooling(profile=small.profile, protect=0)


def test_an_earlier_profile_does_not_leave_with_a_model(pooling, tmp_path):
    with pytest.raises(InputError, match="holds corpus or query vectors"):
        pooling(profile=Path(__file__).parent / "format-3/refit.profile").save(str(tmp_path))
    assert not (tmp_path / "voroprune.profile").exists()


def test_vectors_that_are_cut_after_pooling_are_named_as_the_cause(pooling, require, model):
    encoder, texts = require("sentence_transformers").MultiVectorEncoder(model[0]), ["cats chase"]
    profile = voroprune.shrink(encoder.encode_document(texts, truncate_dim=4), keep=0.5).profile
    with pytest.raises(InputError, match="truncate_dim"):
        encoder.encode_document(texts, truncate_dim=4, token_pooling=pooling(profile=profile))
