"""Damaged copies of our own files. Each is read, or refused in one line, within caps."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from plaid_files import build, contents, record

import voroprune
from voroprune import InputError
from voroprune.demo import load_sample
from voroprune.stores.plaid.tensors import save_torch

ROUNDS = int(os.environ.get("VOROPRUNE_FUZZ_ROUNDS", "250"))
KINDS = ("npz", "ranking", "profile", "fast-plaid", "colbert")
ODD = [
    b"-1",
    b"0",
    b"99999999999999",
    b"1e999",
    b"null",
    b"[]",
    b"{}",
    b'"../x"',
    b"NaN",
    b"true",
    b"2.5",
]


def mutated(data, rng):
    """Inside a zip file, a member changes and gets a right checksum, or no reader would see it."""
    if data.startswith(b"PK") and rng.random() < 0.8:
        with (
            zipfile.ZipFile(io.BytesIO(data)) as old,
            zipfile.ZipFile(out := io.BytesIO(), "w") as new,
        ):
            victim = rng.choice(old.namelist())
            for name in old.namelist():
                if name != victim or rng.random() < 0.95:
                    new.writestr(
                        name, mutated(old.read(name), rng) if name == victim else old.read(name)
                    )
        return out.getvalue()
    if b"'<U" in data[:30] and b"'shape': ()" in data[:128]:
        text = mutated(str(np.load(io.BytesIO(data))).encode(), rng).decode("latin-1")
        np.save(out := io.BytesIO(), np.array(text))
        return out.getvalue()
    data = bytearray(data)
    at = int(rng.integers(min(len(data), rng.choice([200, 1 << 30])) or 1))
    digits = [i for i in range(min(len(data), 600)) if 48 <= data[i] <= 57]
    match rng.integers(5):
        case 0:
            del data[at:]
        case 1 | 2 if digits:
            at = rng.choice(digits)
            data[at : at + 1] = (
                ODD[rng.integers(len(ODD))] if rng.random() < 0.6 else b"%d" % rng.integers(10)
            )
        case 3:
            data[at : at + 4] = rng.choice(
                [b"\xff\xff\xff\x7f", b"\xff\xff\xff\xff", b"r\xff\xff\x7f"]
            )
        case _:
            data[at : at + 1] = rng.bytes(1)
    return bytes(data)


def as_colbert(folder):
    def load(name):
        array = np.load(folder / f"{name}.npy")
        (folder / f"{name}.npy").unlink()
        return array

    for name in ("centroids", "avg_residual", "0.codes", "0.residuals", "1.codes", "1.residuals"):
        save_torch(folder / f"{name}.pt", load(name))
    save_torch(folder / "buckets.pt", load("bucket_cutoffs"), load("bucket_weights"))
    save_torch(folder / "ivf.pid.pt", load("ivf"), load("ivf_lengths"))
    (folder / "metadata.json").write_text(
        json.dumps(record(folder, "metadata") | {"config": {"nbits": 2}})
    )


def fuzz(kind, folder):
    docs, source, rng = load_sample()[0][:6], folder / "source", np.random.default_rng(ROUNDS)
    arguments, options = [source, folder / "out"], {"keep": 0.5, "method": "ward"}
    if kind == "npz":
        voroprune.write(
            voroprune.shrink(docs.replaced(metadata=None), **options), source := folder / "in.npz"
        )
        arguments[0] = source
    elif kind in ("ranking", "profile"):
        (
            voroprune.rank(docs, probes=64)
            if kind == "ranking"
            else voroprune.shrink(docs, keep=0.5).profile
        ).save(source)
        arguments[0], options = docs, {kind: source} | ({"keep": 0.5} if kind == "ranking" else {})
    else:
        build(source, docs, chunk=3, centroids=8)
        as_colbert(source) if kind == "colbert" else None
        (source / "plaid_ids_to_documents_ids.pkl").write_bytes(
            pickle.dumps(dict(enumerate(docs.ids)))
        )
    files, refused = {folder / name: data for name, data in contents(folder).items()}, 0
    for _ in range(ROUNDS):
        path = list(files)[rng.integers(len(files))]
        path.write_bytes(mutated(files[path], rng))
        try:
            voroprune.shrink(*arguments, threads=1, **options)
            shutil.rmtree(folder / "out")
        except InputError as error:
            assert "\n" not in str(error)
            refused += 1
        assert list(folder.parent.iterdir()) == [folder]
        assert list(folder.iterdir()) == [source]
        path.write_bytes(files[path])
    assert ROUNDS / 4 < refused < ROUNDS


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.parametrize("kind", KINDS)
def test_damage_never_crashes_hangs_or_escapes(kind, tmp_path):
    (tmp_path / "work").mkdir()
    arguments = [sys.executable, "-X", "faulthandler", __file__, kind, tmp_path / "work"]
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=120 + ROUNDS)
    assert result.returncode == 0, result.stderr[-2500:]


@pytest.mark.parametrize(
    ("name", "descr", "shape"),
    [("vectors", "<f4", (0, 10**6)), ("ids", "<U0", (10**13,)), ("other", "<f4", (10**13, 0))],
)
def test_a_header_cannot_ask_for_what_is_not_there(tmp_path, name, descr, shape):
    voroprune.write([np.ones((0, 4), "f4")], tmp_path / "docs")
    with (tmp_path / f"docs/{name}.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": descr, "fortran_order": False, "shape": shape}
        )
    with pytest.raises(InputError, match=r"docs: .*(limit|cut short)"):
        voroprune.shrink(tmp_path / "docs", tmp_path / "out.parquet", keep=0.5)


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    build(index := tmp_path / "index", load_sample()[0][:6], chunk=3, centroids=8)
    as_colbert(index)
    with zipfile.ZipFile(index / "1.codes.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(Payload(), 2))
    with pytest.raises(InputError, match=r"1\.codes\.pt: it is a pickle that would run"):
        voroprune.read(index)
    assert not (tmp_path / "ran").exists()


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_FSIZE, (256 << 20, 256 << 20))
    fuzz(sys.argv[1], Path(sys.argv[2]))
