"""PLAID indexes written and read in plain NumPy, as an answer that shares no code with ours."""

import json

import numpy as np

from voroprune.stores.plaid.tensors import save_torch


def packed(buckets, nbits):
    bits = (buckets[:, :, None] >> np.arange(nbits)) & 1
    return np.packbits(bits.reshape(len(buckets), buckets.shape[1] * nbits).astype(np.uint8), 1)


def build(folder, docs, nbits=2, chunk=50, centroids=256, **metadata):
    """An index in fast-plaid's layout of shards. Returns each document as the index decodes it."""
    folder.mkdir(parents=True)
    vectors = docs.vectors.astype(np.float32)
    chosen = vectors[np.random.default_rng(0).choice(len(vectors), centroids)].astype(np.float16)
    codes = np.argmax(vectors @ chosen.T.astype(np.float32), axis=1)
    residuals, size = vectors - chosen[codes], 1 << nbits
    cutoffs = np.quantile(residuals[:999], np.arange(1, size) / size).astype(np.float32)
    weights = np.quantile(residuals[:999], (np.arange(size) + 0.5) / size).astype(np.float32)
    rows = packed(np.searchsorted(cutoffs, residuals), nbits)
    lists = [np.unique(docs.owners()[codes == code]) for code in range(centroids)]
    arrays = {
        "centroids": chosen,
        "bucket_cutoffs": cutoffs,
        "bucket_weights": weights,
        "avg_residual": np.abs(residuals).mean(axis=0),
        "ivf": np.concatenate(lists),
        "ivf_lengths": np.array([len(pids) for pids in lists], np.int32),
    }
    starts = range(0, len(docs), chunk)
    totals = {"num_chunks": len(starts), "nbits": nbits}
    records = {"plan": totals}
    records["metadata"] = (
        totals | metadata | {"num_partitions": centroids, "num_documents": len(docs)}
    )
    for number, start in enumerate(starts):
        span = slice(*docs.offsets[[start, min(start + chunk, len(docs))]])
        arrays |= {f"{number}.codes": codes[span], f"{number}.residuals": rows[span]}
        records[f"doclens.{number}"] = docs.lengths[start : start + chunk].tolist()
        records[f"{number}.metadata"] = {"num_documents": len(records[f"doclens.{number}"])}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    for name, record in records.items():
        (folder / f"{name}.json").write_text(json.dumps(record))
    return decoded(folder)


def as_colbert(folder):
    """Rewrite such an index in ColBERT's layout, with the one writer of ours that torch checks."""
    arrays = {path.stem: np.load(path) for path in folder.glob("*.npy")}
    for name in arrays:
        (folder / f"{name}.npy").unlink()
    pairs = {"buckets": ("bucket_cutoffs", "bucket_weights"), "ivf.pid": ("ivf", "ivf_lengths")}
    for name, parts in pairs.items():
        save_torch(folder / f"{name}.pt", *map(arrays.pop, parts))
    for name, array in arrays.items():
        save_torch(folder / f"{name}.pt", array)
    metadata = record(folder, "metadata")
    config = {"nbits": metadata.pop("nbits")}
    (folder / "metadata.json").write_text(json.dumps(metadata | {"config": config}))


def record(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def stored(folder):
    """All codes, residual bytes and lengths."""
    chunks = range(record(folder, "metadata")["num_chunks"])
    codes = np.concatenate([np.load(folder / f"{i}.codes.npy") for i in chunks])
    residuals = np.concatenate([np.load(folder / f"{i}.residuals.npy") for i in chunks])
    return codes, residuals, np.array([n for i in chunks for n in record(folder, f"doclens.{i}")])


def decoded(folder):
    (codes, residuals, lengths), nbits = stored(folder), record(folder, "metadata")["nbits"]
    buckets = np.unpackbits(residuals, axis=1).reshape(len(codes), -1, nbits) @ (
        1 << np.arange(nbits)
    )
    rows = (
        np.load(folder / "centroids.npy")[codes] + np.load(folder / "bucket_weights.npy")[buckets]
    )
    return np.split(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.cumsum(lengths)[:-1])


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
