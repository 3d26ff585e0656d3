"""PLAID folders, without their engines."""

import json
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from plaid_files import as_colbert, build, contents, decoded, packed, record, stored

import voroprune
from voroprune import Collection, InputError
from voroprune.codecs.plaid import Quantiser
from voroprune.stores.base import RECORD
from voroprune.stores.plaid.tensors import locate, save_torch


@pytest.fixture
def docs(sample):
    """With a deleted document, as ColBERT leaves one."""
    documents = list(sample[0][:120])
    documents[1] = documents[1][:0]
    return voroprune.read(documents)


@pytest.fixture
def index(tmp_path, docs):
    build(tmp_path / "index", docs)
    return tmp_path / "index"


@pytest.mark.parametrize(
    ("nbits", "buckets", "byte"), [(2, [0, 1, 2, 3], 0x27), (4, [1, 14], 0x87)]
)
def test_bits_are_packed_as_the_engines_do(nbits, buckets, byte):
    weights = np.arange(1 << nbits, dtype="f4")
    quantiser = Quantiser(np.zeros((1, len(buckets)), "f4"), weights[1:] - 0.5, weights)
    assert quantiser.encode(np.array([buckets], "f4"), np.zeros(1, "i4")).item() == byte


@pytest.mark.parametrize("nbits", [1, 2, 4, 8])
def test_the_codec_agrees_with_numpy(tmp_path, docs, rng, nbits):
    expected = build(tmp_path / "index", docs, nbits)
    found = voroprune.read(tmp_path / "index")
    assert found.lengths.tolist() == docs.lengths.tolist()
    np.testing.assert_allclose(found.vectors, np.concatenate(expected), atol=1e-6)
    cutoffs = np.sort(rng.normal(size=(1 << nbits) - 1)).astype("f4")
    rows = rng.choice(np.append(cutoffs, rng.normal(size=9).astype("f4")), (40, 16))
    quantiser = Quantiser(np.zeros((1, 16), "f4"), cutoffs, np.zeros(1 << nbits, "f4"))
    encoded = quantiser.encode(rows, np.zeros(40, "i4"))
    assert np.array_equal(encoded, packed((rows[:, :, None] > cutoffs).sum(axis=2), nbits))


def test_pruning_filters_the_stored_bytes(tmp_path, index):
    held = voroprune.shrink(index, keep=0.3, method="voronoi")
    voroprune.shrink(index, tmp_path / "small", keep=0.3, method="voronoi")
    (codes, residuals, lengths), small = stored(index), stored(tmp_path / "small")
    rows = held.positions.values + np.repeat(np.cumsum(lengths) - lengths, held.lengths)
    assert np.array_equal(small[0], codes[rows])
    assert np.array_equal(small[1], residuals[rows])


def test_counts_offsets_and_lists_agree(tmp_path, index, method):
    before = contents(index)
    report = voroprune.shrink(index, small := tmp_path / "small", keep=0.05, method=method).report
    codes, _, lengths = stored(small)
    assert contents(index) == before
    assert lengths[1] == 0
    assert record(small, "metadata")["num_embeddings"] == len(codes) == report.vectors_after
    assert record(small, "2.metadata") == {
        "num_documents": 20,
        "num_embeddings": lengths[100:].sum(),
        "embedding_offset": lengths[:100].sum(),
    }
    lists = [np.unique(np.repeat(np.arange(120), lengths)[codes == code]) for code in range(256)]
    assert min(map(len, lists)) == 0
    assert np.load(small / "ivf_lengths.npy").tolist() == list(map(len, lists))
    assert np.array_equal(np.load(small / "ivf.npy"), np.concatenate(lists))
    assert report.bytes_after == len(codes) * (8 + 32)
    assert report.disk_bytes_after == sum(map(len, contents(small).values()))
    assert all(contents(small)[name] == before[name] for name in before if "bucket" in name)


def test_the_report_measures_the_vectors_as_stored(tmp_path, index, rng):
    report = voroprune.shrink(index, tmp_path / "small", keep=0.9, nbits=1).report
    probes = rng.normal(size=(4000, 128))
    probes /= np.linalg.norm(probes, axis=1, keepdims=True)
    pairs = zip(decoded(index), decoded(tmp_path / "small"), strict=True)
    errors = [abs((a @ probes.T).max(0) - (b @ probes.T).max(0)).mean() for a, b in pairs if len(a)]
    assert report.mean_error == pytest.approx(np.mean(errors), rel=0.05)
    assert report.mean_error > 5 * voroprune.shrink(index, keep=0.9).report.mean_error
    assert record(tmp_path / "small", "plan")["nbits"] == 1


def test_vectors_that_refit_leaves_alone_keep_their_bytes(tmp_path, index):
    voroprune.shrink(index, tmp_path / "small", keep=0.25, protect=2)
    for old, new in zip(decoded(index), decoded(tmp_path / "small"), strict=True):
        assert np.array_equal(old[:2], new[:2])


def test_new_buckets_fit_merged_vectors_better(tmp_path, index):
    wanted = voroprune.shrink(index, keep=0.125, norms="unit").vectors

    def likeness(name, **options):
        return (
            (
                voroprune.shrink(
                    index, tmp_path / name, keep=0.125, norms="unit", **options
                ).vectors
                * wanted
            )
            .sum(1)
            .mean()
        )

    assert 0.85 < likeness("old") < likeness("new", nbits=2) < likeness("fine", nbits=8)


def test_caches_are_dropped_and_not_counted_but_side_files_stay(tmp_path, index):
    plain = sum(map(len, contents(index).values()))
    for name in (
        "embeddings.npy",
        "buffer.npy",
        "buffer_info.json",
        "merged_codes.npy",
        "plaid.lock",
    ):
        (index / name).write_bytes(b"x" * 50_000)
    (index / "metadata.db").write_bytes(b"rows")
    report = voroprune.shrink(index, tmp_path / "small", keep=0.5).report
    assert report.disk_bytes_before == plain + 4
    assert "250 kB of engine caches" in str(report)
    assert len(contents(tmp_path / "small").keys() - {RECORD}) == len(contents(index)) - 5
    assert (tmp_path / "small/metadata.db").read_bytes() == b"rows"


def test_next_plaid_gets_the_types_that_it_insists_on(tmp_path, docs):
    build(tmp_path / "index", docs, embedding_dim=128, next_plaid_compatible=True)
    np.save(path := tmp_path / "index/centroids.npy", np.load(path).astype("f4"))
    voroprune.shrink(tmp_path / "index", small := tmp_path / "small", keep=0.5, nbits=4)
    types = {"centroids": "<f4", "bucket_cutoffs": "<f4", "bucket_weights": "<f4", "ivf": "<i8"}
    for name, kind in (
        types | {"ivf_lengths": "<i4", "0.codes": "<i8", "0.residuals": "|u1"}
    ).items():
        assert f"'descr': '{kind}'".encode() in (small / f"{name}.npy").read_bytes()[:128], name
    assert record(small, "metadata").items() >= {
        ("embedding_dim", 128),
        ("next_plaid_compatible", True),
    }


def reachable(folder, queries, least_score):
    """The share of each top ten that is on the lists of its query tokens' 8 best centroids."""
    centroids, found = np.load(folder / "centroids.npy"), []
    lists = np.split(np.load(folder / "ivf.npy"), np.load(folder / "ivf_lengths.npy").cumsum())
    tops = np.argsort(-voroprune.maxsim(queries, voroprune.read(folder)))[:, :10]
    for query, top in zip(queries, tops, strict=True):
        scores = query.astype("f4") @ centroids.T.astype("f4")
        probed = np.unique(np.argsort(-scores)[:, :8])
        pids = [
            pid for code in probed if scores[:, code].max() >= least_score for pid in lists[code]
        ]
        found.append(np.isin(top, pids).mean())
    return np.mean(found)


def test_next_plaid_reaches_short_documents_as_fast_plaid_does(tmp_path, sample):
    """It skips the centroids that score under 0.4, and fast-plaid skips none."""
    short = voroprune.read([doc[i : i + 40] for doc in sample[0] for i in range(0, len(doc), 40)])
    for name, options in (("fast", {}), ("next", {"next_plaid_compatible": True})):
        build(tmp_path / name, short, chunk=1000, centroids=2048, **options)
        voroprune.shrink(tmp_path / name, tmp_path / f"small-{name}", keep=0.125, method="ward")
    in_next = reachable(tmp_path / "small-next", sample[1], 0.4)
    assert in_next >= max(0.96, reachable(tmp_path / "small-fast", sample[1], -1))
    assert reachable(tmp_path / "small-fast", sample[1], 0.4) < in_next - 0.05


def test_a_size_is_met_with_the_lists_of_the_source(tmp_path, docs):
    build(tmp_path / "index", docs, next_plaid_compatible=True)
    voroprune.shrink(tmp_path / "index", tmp_path / "small", size="200 kB", method="ward")
    assert 188_000 < sum(map(len, contents(tmp_path / "small").values())) <= 200_000


def test_bits_that_colbert_could_not_add_to_are_refused(tmp_path, docs):
    narrow = docs.vectors[:, :96] / np.linalg.norm(docs.vectors[:, :96], axis=1, keepdims=True)
    build(index := tmp_path / "index", Collection(narrow, docs.lengths))
    voroprune.shrink(index, tmp_path / "fast", keep=0.5, nbits=8, method="ward")
    as_colbert(index)
    voroprune.shrink(index, tmp_path / "four", keep=0.5, nbits=4, method="ward")
    with pytest.raises(InputError, match=r"width 96 .* choose among 1, 2, 4$"):
        voroprune.shrink(index, tmp_path / "eight", keep=0.5, nbits=8)


def test_an_index_without_lists_stays_so(tmp_path, docs):
    build(tmp_path / "index", docs, compress_only=True)
    for path in (tmp_path / "index").glob("ivf*"):
        path.unlink()
    voroprune.shrink(tmp_path / "index", tmp_path / "small", keep=0.5)
    assert not list((tmp_path / "small").glob("ivf*"))


@pytest.mark.parametrize("kind", ["pickle", "numpy", "sqlite"])
def test_pylate_ids_are_read_and_copied(tmp_path, docs, kind):
    build(tmp_path / "index/fast_plaid_index", docs)
    names = {
        pid: (np.str_ if kind == "numpy" else str)(f"d{pid}") for pid in range(120) if pid != 1
    }
    path = tmp_path / f"index/plaid_ids_to_documents_ids.{'sqlite' if kind == 'sqlite' else 'pkl'}"
    if kind == "sqlite":
        with closing(sqlite3.connect(path)) as base, base:
            base.execute('CREATE TABLE "unnamed" (key TEXT PRIMARY KEY, value BLOB)')
            rows = [(pid, pickle.dumps(name)) for pid, name in names.items()]
            base.executemany('INSERT INTO "unnamed" VALUES (?, ?)', rows)
    else:
        path.write_bytes(pickle.dumps(names))
    small = voroprune.shrink(tmp_path / "index", tmp_path / "small", keep=0.5)
    assert small.ids[:3].tolist() == ["d0", "deleted-1", "d2"]
    assert (tmp_path / "small" / path.name).read_bytes() == path.read_bytes()


def test_labels_may_name_documents_of_several_passages(tmp_path, index, docs):
    (index / "pid_docid_map.json").write_text(json.dumps({p: f"d{p // 2}" for p in range(120)}))
    result = voroprune.evaluate(
        index, index, {"q": docs[7], "r": docs[8]}, {"q": {"d3": 1}, "r": {"d4": 1}}
    )
    assert result.measures["nDCG@10"].full == 1
    voroprune.write(index, export := tmp_path / "export.parquet")
    assert (
        voroprune.evaluate(export, index, {"q": docs[7]}, {"q": {"d3": 1}}).measures["nDCG@10"].full
        == 1
    )


def test_pids_are_not_mistaken_for_numeric_ids(tmp_path, index, docs):
    queries, qrels = {"q": docs[7], "r": docs[8]}, {"q": {"107": 1}, "r": {"5108": 1}}
    with pytest.raises(InputError, match="pass --ids"):
        voroprune.evaluate(index, index, queries, qrels)
    names = [f"{5000 * (pid == 8) + 100 + pid}" for pid in range(120)]
    (tmp_path / "ids.txt").write_text("\ufeffdoc_id\r\n" + "\r\n".join(names) + "\r\n\r\n", "utf-8")
    result = voroprune.evaluate(index, index, queries, qrels, ids=tmp_path / "ids.txt")
    assert result.measures["nDCG@10"].full == 1
    with pytest.raises(InputError, match="119 ids for 120 documents"):
        voroprune.evaluate(index, index, queries, qrels, ids=names[1:])


def rewritten(change):
    return lambda path: np.save(path, change(np.load(path)))


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("metadata.json", lambda path: path.unlink()),
        ("metadata.json", lambda path: path.write_text('{"num_chunks": 3, "nbits": 3}')),
        ("metadata.json", lambda path: path.write_text('{"num_chunks": 2, "nbits": 2}')),
        ("doclens.2.json", lambda path: path.write_text("[3, 4")),
        ("doclens.1.json", lambda path: path.write_text("[-1]")),
        ("1.codes.npy", lambda path: path.unlink()),
        ("1.codes.npy", rewritten(lambda codes: codes + 1000)),
        ("2.residuals.npy", lambda path: path.write_bytes(path.read_bytes()[:-9])),
        ("2.residuals.npy", rewritten(lambda rows: rows[1:])),
        ("centroids.npy", rewritten(lambda rows: rows * np.nan)),
        ("bucket_weights.npy", rewritten(lambda weights: weights[1:])),
        ("ivf.npy", lambda path: path.unlink()),
        ("ivf.npy", rewritten(lambda pids: pids[:9])),
        ("plaid_ids_to_documents_ids.pkl", lambda path: path.write_bytes(pickle.dumps({0: print}))),
    ],
)
def test_damage_is_refused_by_the_name_of_the_file(tmp_path, index, name, damage):
    damage(index / name)
    with pytest.raises(InputError, match=name):
        voroprune.shrink(index, tmp_path / "small", keep=0.5)
    assert [path.name for path in tmp_path.iterdir()] == ["index"]


def test_options_that_an_index_cannot_honour_are_refused(tmp_path, index):
    for target, options, message in (
        ("small", {"norms": "free"}, "normalises"),
        ("small", {"dtype": "float16"}, "files only"),
        ("small", {"nbits": 3}, "1, 2, 4 or 8"),
        ("small.npz", {"nbits": 2}, "PLAID target"),
    ):
        with pytest.raises(InputError, match=message):
            voroprune.shrink(index, tmp_path / target, keep=0.5, **options)


def test_links_are_followed_and_protected(tmp_path, index):
    (view := tmp_path / "view").mkdir()
    (view / "fast_plaid_index").symlink_to(index)
    (view / "again").symlink_to(view)
    voroprune.shrink(view, tmp_path / "small", keep=0.5, method="ward")
    assert contents(tmp_path / "small/fast_plaid_index").keys() == contents(index).keys()
    with pytest.raises(InputError, match="lie apart"):
        voroprune.shrink(view, index, keep=0.5, overwrite=True)


def test_a_target_is_no_more_open_than_its_source(tmp_path, index):
    index.chmod(0o700)
    for name in ("small", "small.npz"):
        voroprune.shrink(index, tmp_path / name, keep=0.5, method="ward")
        assert not (tmp_path / name).stat().st_mode & 0o077


@pytest.mark.parametrize("name", ["metadata.db", "0.residuals.npy", "metadata.json"])
def test_a_private_file_stays_private(tmp_path, index, name):
    (index / "metadata.db").write_bytes(b"rows")
    (index / name).chmod(0o600)
    voroprune.shrink(index, tmp_path / "small", keep=0.5, method="ward")
    assert not (tmp_path / "small" / name).stat().st_mode & 0o077


@pytest.mark.parametrize("name", ["notes.txt", "merged_notes.txt", "draft.tmp", "old/plan.json"])
def test_overwriting_spares_a_side_file_that_was_edited(tmp_path, index, name):
    (index / name).parent.mkdir(exist_ok=True)
    (index / name).write_text("first")
    options = {"keep": 0.5, "method": "ward", "overwrite": True}
    for _ in range(2):
        voroprune.shrink(index, small := tmp_path / "small", **options)
    assert (small / name).read_text() == "first"
    (small / name).write_text("later")
    with pytest.raises(InputError, match=name):
        voroprune.shrink(index, small, **options)


def test_overwriting_replaces_an_index_and_nothing_else(tmp_path, index):
    voroprune.shrink(index, tmp_path / "small", keep=0.5)
    small = voroprune.shrink(index, tmp_path / "small", keep=0.25, overwrite=True)
    assert len(small.vectors) == small.report.vectors_after
    (tmp_path / "small/notes.txt").touch()
    with pytest.raises(InputError, match=r"notes\.txt"):
        voroprune.shrink(index, tmp_path / "small", keep=0.5, overwrite=True)


@pytest.mark.parametrize("target", ["out.npz", "out.parquet", "out"])
def test_an_index_converts_to_files(command, index, target):
    assert command("convert", index, target, "--dtype", "float16")[0] == 0
    out = voroprune.read(target)
    assert (out.vectors.dtype, out.token_data) == (np.float16, {})
    np.testing.assert_allclose(out.vectors, np.concatenate(decoded(index)), atol=1e-3)


@pytest.mark.parametrize("target", ["small", "small.npz", "small.parquet"])
def test_a_size_is_met_on_disk(tmp_path, index, target, monkeypatch, method):
    monkeypatch.setattr("voroprune.pipeline.survey._SAMPLE_DOCUMENTS", 40)
    size = 200_000 if target == "small" else 900_000
    voroprune.shrink(index, tmp_path / "out" / target, size=f"{size // 1000} kB", method=method)
    assert 0.94 * size < sum(map(len, contents(tmp_path / "out").values())) <= size


def test_a_size_that_cannot_be_met_is_refused(tmp_path, index, docs):
    with pytest.raises(InputError, match="fewest vectors"):
        voroprune.shrink(index, tmp_path / "small", size=60_000)
    # The one large text is not in the sample, so the first try overshoots.
    texts = Collection(docs.vectors, docs.lengths, columns={"text": ["", "x" * 500, *[""] * 118]})
    voroprune.shrink(texts, tmp_path / "small.npz", size=800_000, method="ward")
    assert 700_000 < (tmp_path / "small.npz").stat().st_size <= 800_000


def test_torch_reads_our_tensors_and_we_read_its(require, tmp_path, rng):
    torch, path = require("torch"), tmp_path / "0.codes.pt"
    arrays = [rng.random((5, 3)).astype(kind) * 9 for kind in ("f2", "f4", "i4", "i8", "u1")]
    save_torch(path, *arrays, np.empty((0, 4), "u1"))
    for tensor, array in zip(torch.load(path, weights_only=True), arrays, strict=False):
        assert tensor.numpy().dtype == array.dtype
        assert np.array_equal(tensor, array)
    torch.save((torch.arange(12).reshape(4, 3)[1:3], torch.tensor(0.5).half()), path)
    assert [found.read().tolist() for found in locate(path)] == [[[3, 4, 5], [6, 7, 8]], 0.5]
    torch.save(torch.nn.Linear(2, 2), path)
    with pytest.raises(InputError, match=r"would run torch\.nn"):
        locate(path)
