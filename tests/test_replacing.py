"""What --overwrite may replace, and what a killed run leaves."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from plaid_files import build, contents
from reference import random_docs

import voroprune
from voroprune import Collection, InputError
from voroprune.io.spill import scratch

DOCS = random_docs([9] * 4)


def python(code, folder, **environment):
    command = [sys.executable, "-c", f"import os, signal, voroprune, numpy as np\n{code}"]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, check=False).returncode


def refused(target, message, source=DOCS):
    before = contents(target)
    with pytest.raises(InputError, match=message):
        voroprune.shrink(source, target, keep=0.5, method="ward", overwrite=True)
    assert contents(target) == before


def test_only_the_old_targets_own_files_go(tmp_path):
    docs = Collection(np.vstack(DOCS), [9] * 4, columns={"year": np.arange(4)})
    voroprune.write(docs, tmp_path / "out")
    np.save(tmp_path / "out/labels.npy", np.arange(4))
    refused(tmp_path / "out", r"would delete .*labels\.npy")
    (tmp_path / "out/labels.npy").unlink()
    voroprune.write(DOCS, tmp_path / "out", overwrite=True)
    assert not (tmp_path / "out/year.npy").exists()


def test_somebody_elses_collection_stays(tmp_path):
    for folder in ("parts", "arrays"):
        (tmp_path / folder).mkdir()
    voroprune.write(DOCS, tmp_path / "parts/part-0.parquet")
    np.save(tmp_path / "arrays/vectors.npy", np.vstack(DOCS))
    np.save(tmp_path / "arrays/lengths.npy", [9] * 4)
    for folder in ("parts", "arrays"):
        refused(tmp_path / folder, "nothing shows that voroprune wrote it")


def test_an_index_that_has_gained_documents_stays_until_they_are_safe(sample, tmp_path):
    build(tmp_path / "full", sample[0][:40])
    voroprune.shrink(tmp_path / "full", small := tmp_path / "small", keep=0.5)
    codes = np.load(small / "0.codes.npy")
    codes[:3] = codes[-3:]  # as when a document is deleted and another one added
    np.save(small / "0.codes.npy", codes)
    refused(small, "1 of its documents came in after it was made", tmp_path / "full")
    voroprune.shrink(small, tmp_path / "next")
    voroprune.shrink(small, tmp_path / "next", overwrite=True)
    refused(tmp_path / "next", "1 of its documents came in", tmp_path / "full")
    voroprune.shrink(small, tmp_path / "bits", keep=1, nbits=1)
    assert len(voroprune.shrink(tmp_path / "bits", small, overwrite=True)) == 40
    refused(small, "1 of its documents came in", tmp_path / "full")


def test_a_table_stays_if_its_rows_are_nowhere_else(require, tmp_path):
    base, master = require("lancedb").connect(tmp_path), tmp_path / "master.lance"
    voroprune.write(DOCS, master)
    refused(master, "4 of its documents are not in the source", random_docs([5], seed=1))
    voroprune.write(master, tmp_path / "copy.npz")
    voroprune.shrink(tmp_path / "copy.npz", master, keep=0.5, overwrite=True)
    base.open_table("master").add([{"id": 9}])
    refused(master, "1 of its documents came in")


@pytest.mark.parametrize("name", ["out.npz", "out.parquet", "out"])
def test_a_used_up_generator_replaces_nothing(tmp_path, name):
    voroprune.write(documents := iter(DOCS), tmp_path / name)
    with pytest.raises(InputError, match="read only once"):
        voroprune.write(documents, tmp_path / name, overwrite=True)
    with pytest.raises(InputError, match="read only once"):
        voroprune.shrink(documents, tmp_path / name, keep=0.5, overwrite=True)
    with pytest.raises(InputError, match="no vectors to replace it with"):
        voroprune.write([DOCS[0][:0]], tmp_path / name, overwrite=True)
    assert len(voroprune.read(tmp_path / name)) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's renameat2")
def test_a_folder_is_never_missing_while_it_is_replaced(tmp_path, monkeypatch):
    voroprune.write(DOCS, tmp_path / "out")
    for name in ("rename", "replace"):
        monkeypatch.delattr(os, name)
    voroprune.write(DOCS[:1], tmp_path / "out", overwrite=True)
    assert [len(voroprune.read(path)) for path in tmp_path.iterdir()] == [1]


def test_without_a_swap_a_kill_leaves_the_old_target_in_plain_sight(tmp_path):
    voroprune.write(DOCS, tmp_path / "out")
    code = """
from voroprune.io import atomic
atomic.swapped, rename = lambda *_: False, os.rename
os.rename = lambda *paths: (rename(*paths), os.kill(os.getpid(), signal.SIGKILL))
voroprune.write([np.ones((2, 2))], "out", overwrite=True)"""
    assert python(code, tmp_path) == -signal.SIGKILL
    assert [len(voroprune.read(path)) for path in tmp_path.glob("[!.]*")] == [4]
    with pytest.raises(InputError, match="it exists"):
        voroprune.write(DOCS[:2], tmp_path / "out")
    assert [(path.name, len(voroprune.read(path))) for path in tmp_path.iterdir()] == [("out", 4)]


def test_the_next_run_clears_what_a_killed_one_spooled(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    code = """
def docs():
    yield np.ones((2, 2))
    os.kill(os.getpid(), signal.SIGKILL)
voroprune.read(docs())"""
    with scratch() as in_use:
        assert python(code, tmp_path, TMPDIR=str(tmp_path)) == -signal.SIGKILL
        assert len(list(tmp_path.iterdir())) == 2
        voroprune.shrink(DOCS, keep=0.5)
        assert list(tmp_path.iterdir()) == [in_use.parent]


def test_a_hang_up_clears_unfinished_output(tmp_path):
    voroprune.write(DOCS, tmp_path / "in.npz")
    code = """
from voroprune.cli import main
signal.signal(signal.SIGHUP, signal.SIG_DFL)
os.fsync = lambda _: os.kill(os.getpid(), signal.SIGHUP)
raise SystemExit(main(["convert", "in.npz", "out"]))"""
    assert python(code, tmp_path) == 130
    assert [path.name for path in tmp_path.iterdir()] == ["in.npz"]
