"""Nothing that is written is more open to other users than what it came from or replaces."""

import os
import sys
from pathlib import Path

import pytest
from plaid_files import as_colbert, build
from tiny_model import TEXTS

import voroprune

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
STORES = {
    "npz": "{}.npz",
    "npy": "{}",
    "parquet": "{}.parquet",
    "fast-plaid": "{}",
    "colbert": "{}",
    "lancedb": "db/{}.lance",
    "qdrant": "qdrant:db/collection/{}",
}


@pytest.fixture(autouse=True)
def usual_mask(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    monkeypatch.chdir(tmp_path)
    previous = os.umask(0o022)
    yield
    os.umask(previous)


def close(path, folders=0o700, files=0o600):
    for each in [Path(path), *Path(path).rglob("*")]:
        each.chmod(folders if each.is_dir() else files)


def modes():
    return {path: path.stat().st_mode & 0o777 for path in Path().rglob("*")}


def opened_since(before):
    return [path for path, mode in modes().items() if mode & 0o077 and mode != before.get(path)]


@pytest.mark.parametrize("store", STORES)
def test_every_command_keeps_a_private_source_private(store, sample, command, require):
    require({"lancedb": "lancedb", "qdrant": "qdrant_client"}.get(store, "numpy"))
    named, source = STORES[store].format, STORES[store].format("full")
    if store in ("fast-plaid", "colbert"):
        build(Path(source), sample[0][:16])
        if store == "colbert":
            as_colbert(Path(source))
    else:
        voroprune.write(sample[0][:16], source)
    voroprune.write(sample[1][:3], "queries.npz")
    close(source.removeprefix("qdrant:"))
    before, first = modes(), voroprune.read(source).ids.item(0)
    for line in (
        f"shrink {source} {named('small')} --keep 0.5 --save-profile saved/profile",
        f"shrink {source} {named('small')} --keep 0.25 --overwrite",
        f"shrink {named('small')} {named('again')}",
        f"shrink {source} made/below/small.parquet --profile saved/profile",
        f"rank {source} ranking",
        f"convert {source} copy",
        f"convert {source} copy.npz",
        f"report {source} page.html --queries queries.npz",
        f"evaluate {source} {named('small')} --queries queries.npz",
        f"curve {source} --keep 0.5",
        f"explain {source} {first}",
        f"analyse {source}",
        f"info {source}",
    ):
        assert command(*line.split())[::2] == (0, ""), line
    assert len(modes()) > len(before) + 8
    assert opened_since(before) == []


def test_results_in_python_remember_a_private_source(sample):
    voroprune.write(sample[0][:16], "full.npz")
    close("full.npz")
    before, small = modes(), voroprune.shrink("full.npz", keep=0.5)
    small.profile.save("profile")
    voroprune.Profile.load("profile").save("profile again")
    voroprune.rank("full.npz").save("ranking")
    voroprune.write(small, "small")
    voroprune.shrink(voroprune.read("full.npz"), "read", keep=0.5, save_profile="read profile")
    assert opened_since(before) == []


def test_private_texts_give_private_vectors_also_while_they_wait(model, monkeypatch):
    Path("texts.tsv").write_text("".join(f"{id_}\t{text}\n" for id_, text in TEXTS.items()))
    close("texts.tsv")
    before = modes()
    monkeypatch.setattr("voroprune.encoding.encoder.shutil.rmtree", lambda *_, **__: None)
    voroprune.encode("texts.tsv", "new/docs.npz", model=model[0])
    assert [path for path in opened_since(before) if modes()[path.parent] != 0o700] == []
    assert modes()[Path("new/docs.npz")] == 0o600


def test_private_queries_close_a_profile_and_not_the_target(sample):
    voroprune.write(sample[1][:4], "queries.npz")
    close("queries.npz")
    voroprune.shrink(sample[0][:16], "small.npz", keep=0.5, queries="queries.npz", save_profile="p")
    assert (modes()[Path("p")], modes()[Path("small.npz")]) == (0o600, 0o644)


@pytest.mark.parametrize(
    ("folder", "file", "target", "expected"),
    [
        (0o755, 0o644, "out.npz", 0o644),
        (0o755, 0o640, "out.npz", 0o640),
        (0o700, 0o644, "out.npz", 0o600),
        (0o750, 0o644, "out.npz", 0o640),
        (0o700, 0o644, "home/out.npz", 0o644),
    ],
)
def test_a_closed_folder_counts_unless_the_target_is_in_it(sample, folder, file, target, expected):
    voroprune.write(sample[0][:3], "home/in.npz")
    close("home", folder, file)
    voroprune.write("home/in.npz", target)
    assert modes()[Path(target)] == expected


@pytest.mark.parametrize("name", ["out.npz", "out"])
def test_a_private_target_stays_so_when_it_is_replaced(sample, name):
    voroprune.write(sample[0][:3], name)
    close(name)
    before = modes()
    voroprune.write(sample[0][:5], name, overwrite=True)
    assert (len(voroprune.read(name)), opened_since(before)) == (5, [])
