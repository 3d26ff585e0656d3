"""RAGatouille's own model class on our targets. It finds an index by the paths in its config."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from plaid_files import contents, record

import voroprune
from voroprune.stores.base import RECORD

WORDS = [f"w{number}" for number in range(400)]
TEXTS = {f"d{i}": " ".join(WORDS[10 * i : 10 * i + 10] * 2) for i in range(40)}
OLD = dict(list(TEXTS.items())[:36])
SOURCE = Path(".ragatouille/colbert/indexes/docs")


@pytest.fixture(scope="module")
def original(engine, tmp_path_factory):
    folder, process = tmp_path_factory.mktemp("ragatouille"), engine("ragatouille")
    process.checkpoint(folder / "model", WORDS)
    process.build(folder, folder / "model", SOURCE.name, OLD)
    return folder / SOURCE


@pytest.fixture
def rag(engine, original, tmp_path, monkeypatch):
    """Calls RAGatouille in a project that has an index at its default, relative, place."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(original, SOURCE)
    yield lambda call, *given, **options: getattr(engine("ragatouille"), call)(
        Path.cwd(), *given, **options
    )
    assert contents(tmp_path / SOURCE) == contents(original)


def only(name):
    return {name: TEXTS[name]}


def lengths(folder):
    index = voroprune.read(folder)
    return dict(zip(index.ids.tolist(), index.lengths.tolist(), strict=True))


@pytest.mark.parametrize(
    "target",
    [
        ".ragatouille/colbert/indexes/small",
        "other/trial/indexes/small",
        "other/colbert/indexes/docs",
        "plain/small",
        ".ragatouille/docs",
    ],
)
def test_a_target_is_searched_and_updated_wherever_it_lies(rag, target, tmp_path):
    small, target = voroprune.shrink(SOURCE, target, keep=0.6), Path(target)
    before, note = voroprune.read(target), (target / RECORD).read_bytes()
    assert rag("search", target, TEXTS["d5"])[0][0] == "d5"
    assert ("this path only" in str(small.report)) == (target.parts[-2:] != ("indexes", "small"))

    rag("add", target, only("d36"), rebuild=False)
    rag("delete", target, ["d5"])
    assert "d5" not in dict(rag("search", target, f"{TEXTS['d5']} w60"))
    grown = voroprune.read(target)
    assert grown.ids.tolist() == [name.replace("d5", "deleted-5") for name in [*OLD, "d36"]]
    assert grown.lengths[[5, 36]].tolist() == [0, 23]
    assert all(np.array_equal(grown[pid], before[pid]) for pid in range(36) if pid != 5)

    rag("add", target, only("d37"))
    assert lengths(target) == {name: 23 for name in [*OLD, "d36", "d37"] if name != "d5"}
    assert (target / RECORD).read_bytes() == note
    assert {path.parent for path in Path().rglob("centroids.pt")} == {SOURCE, target}


@pytest.mark.parametrize("rebuild", [False, True])
def test_what_it_adds_is_shrunk_by_a_run_without_a_budget(rag, rebuild):
    voroprune.shrink(SOURCE, target := Path("small"), keep=0.4)
    before = voroprune.read(target)
    rag("add", target, only("d36") | only("d37"), rebuild=rebuild)
    report = voroprune.shrink(target, new := Path("new")).report
    assert report.left_alone == (0 if rebuild else 36)
    assert all(6 <= length <= 13 for length in lengths(new).values())
    assert rebuild or np.array_equal(voroprune.read(new)[:36].vectors, before.vectors)
    assert rag("search", new, TEXTS["d37"])[0][0] == "d37"
    rag("add", new, only("d38"), rebuild=False)
    assert rag("search", new, TEXTS["d38"])[0][0] == "d38"


def test_a_rebuilt_index_is_read_under_its_true_ids(rag):
    """RAGatouille renumbers its passages then, but not its map."""
    voroprune.shrink(SOURCE, target := Path("small"), keep=0.6, nbits=2)
    rag("delete", target, ["d5"])
    rag("add", target, only("d36"))
    full, rebuilt = voroprune.read(SOURCE), voroprune.read(target)
    nearest = voroprune.maxsim(rebuilt[:-1], full).argmax(axis=1)
    assert rebuilt.ids.tolist() == [*full.ids[nearest].tolist(), "d36"]
    assert record(target, "metadata")["config"]["nbits"] == 4


@pytest.mark.parametrize("target", ["other/colbert/indexes/docs", "plain/docs", "a/indexes/small"])
def test_a_target_that_is_moved_next_to_its_source_does_not_open_that(rag, target):
    voroprune.shrink(SOURCE, target, keep=0.6)
    moved = Path(target).rename(SOURCE.with_name("renamed"))
    for call, given in (("search", "w1"), ("add", only("d36")), ("delete", ["d5"])):
        with pytest.raises(RuntimeError, match="FileNotFoundError"):
            rag(call, moved, given)


def test_a_target_beside_its_source_moves_with_the_project(rag, monkeypatch):
    voroprune.shrink(SOURCE, target := SOURCE.with_name("small"), keep=0.6)
    shutil.copytree(".ragatouille", "deployed/.ragatouille")
    before = contents(first := target.absolute())
    monkeypatch.chdir("deployed")
    rag("delete", target, ["d5"])
    assert lengths(target)["deleted-5"] == 0
    assert contents(first) == before


def test_no_path_in_a_config_leads_to_the_source(original, tmp_path):
    source = shutil.copytree(original, tmp_path / "from/colbert/indexes/docs")
    (source / "texts.tsv").write_text("0\tw1\n")
    for name in ("metadata", "plan"):
        found = record(source, name)
        paths = {"root": source.parents[2], "index_root": source.parent, "index_path": source}
        found["config"] |= paths | {"collection": source / "texts.tsv"}
        (source / f"{name}.json").write_text(json.dumps(found, default=str))
    voroprune.shrink(source, target := tmp_path / "to/indexes/small", keep=0.6)
    for name in ("metadata", "plan"):
        found = record(target, name)
        assert str(tmp_path / "from") not in json.dumps(found)
        assert '"docs"' not in json.dumps(found)
        assert found["config"]["collection"] == str(target / "texts.tsv")
