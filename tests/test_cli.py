import json
import os
import shutil
import subprocess
import sys
from importlib import import_module, metadata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reference import assert_same

import voroprune


@pytest.fixture
def files(command, sample):
    docs, queries, qrels = sample
    voroprune.write(docs[:60], "corpus.npz")
    voroprune.write(queries[:25], "queries.npz")
    Path("qrels").write_text("".join(f"{name} 0 {name} 1\n" for name in qrels))
    return docs[:60], queries[:25], qrels


def test_rank_shrink_evaluate_convert_and_info(command, files):
    docs, queries, qrels = files

    def result(line):
        status, out, err = command(*line.split(), "--json")
        assert (status, err) == (0, "")
        return json.loads(out)

    assert result("rank corpus.npz order --probes queries.npz")["probes"] == 25 * 32
    report = result("shrink corpus.npz small --keep 25% --ranking order --save-profile cut")
    small = voroprune.shrink(docs, keep=0.25, method="voronoi", probes=queries.vectors)
    assert_same(voroprune.read("small"), small)
    assert report["mean_error"] == small.report.mean_error
    assert result("info cut")["keep"] == 0.25

    cost = result("evaluate corpus.npz small --queries queries.npz --qrels qrels")
    expected = voroprune.evaluate(docs, small, queries, qrels)
    assert cost["overlap"] == expected.overlap._asdict()
    assert cost["measures"]["nDCG@10"]["small"] == expected.measures["nDCG@10"].small

    facts = result("convert small small.parquet")
    assert (facts["format"], facts["dtype"], facts["unit_vectors"]) == ("parquet", "float16", True)
    assert (facts["vectors"], facts["longest_document"]) == (len(small.vectors), max(small.lengths))


def test_results_read_as_text(command, files):
    assert "(50.0% kept)" in command("shrink", "corpus.npz", "small.npz", "--keep", 0.5)[1]
    assert "Documents           60\n" in command("info", "small.npz")[1]
    out = command("evaluate", "corpus.npz", "corpus.npz", "--queries", "queries.npz")[1]
    assert "Top-10 overlap  100.0%" in out


def test_the_demo_shows_quality_falling_with_size(command):
    status, out, _ = command("demo", "--json", "--page", "demo.html")
    points = json.loads(out)["curve"]["points"]
    overlaps = [point["overlap"] for point in points if point["method"] == "voronoi"]
    assert "<svg" in Path("demo.html").read_text("utf-8")
    assert status == 0
    assert 1 > overlaps[0] > overlaps[1] > overlaps[2] > 0.3
    assert Path(voroprune.__file__).with_name("demo").joinpath("sample.npz").stat().st_size < 5e6


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("shrink nan.npz out --keep 0.5", r"nan.npz: document 'b\n\x1b' has NaN"),
        ("convert nan.npz out.parquet", "has NaN"),
        ("shrink widths.parquet out --keep 0.5", "widths.parquet: document 'b' has a vector of"),
        ("shrink lengths.npz out --keep 0.5", "lengths.npz: 'lengths' adds up to 5"),
        ("rank ids.npz out", "ids.npz: the id 7 occurs more than once"),
        ("shrink cut.npz out --keep 0.5", "cut.npz: damaged or cut short"),
        ("shrink missing.npz out --keep 0.5", "missing.npz: no such file"),
        ("shrink good.npz out --keep 1.5", "keep must be"),
        ("shrink good.npz out --keep half", "'half' is not a share"),
        ("shrink good.npz out", "give a budget: --keep, --max-error"),
        ("shrink good.npz good.npz --keep 0.5 --overwrite", "must lie apart"),
        ("rank good.npz good.npz --overwrite", "must lie apart"),
        ("shrink good.npz out --keep 0.5 --save-profile out", "must lie apart"),
        ("shrink good.npz out --keep 0.5 --save-profile good.npz/p", "must lie apart"),
        ("shrink good.npz out --keep 0.5 --save-profile nan.npz/p", "nan.npz/p"),
        ("shrink good.npz nan.npz --keep 0.5", "nan.npz: it exists"),
        ("shrink good.npz out --keep 0.5 --ranking good.npz", "not a ranking"),
        ("prune good.npz", "No such command 'prune'"),
        ("", "Missing command; see 'voroprune --help'"),
        ("shrink good.npz --keep 0.5", "Missing argument 'TARGET'; see 'voroprune shrink --help'"),
        ("shrink good.npz --kep --keep 0.5", "--kep"),
        ("shrink good.npz out --keep 0.5 0.25", "extra argument (0.25)"),
        ("shrink good.npz out --keep 0.5 --save-profile --json", "--save-profile needs a value"),
        ("shrink good.npz out --keep -0.5", "keep must be"),
        ("shrink good.npz out --keep 0.5 --method wart", "no method 'wart'"),
        ("evaluate good.npz good.npz", "Missing option '--queries'"),
        ("curve good.npz --json --csv", "two formats"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(command, line, message):
    vectors = np.eye(4, dtype="f4")
    np.savez("good.npz", vectors=vectors, lengths=[2, 2])
    np.savez(
        "nan.npz", vectors=vectors * [[1], [1], [np.nan], [1]], lengths=[2, 2], ids=["a", "b\n\x1b"]
    )
    np.savez("lengths.npz", vectors=vectors, lengths=[2, 3])
    np.savez("ids.npz", vectors=vectors, lengths=[2, 2], ids=[7, 7])
    Path("cut.npz").write_bytes(Path("good.npz").read_bytes()[:300])
    table = pa.table({"id": ["a", "b"], "vectors": [[[1.0, 2.0]], [[1.0, 2.0, 3.0]]]})
    pq.write_table(table, "widths.parquet")
    before = {path: path.read_bytes() for path in Path().iterdir()}

    status, out, err = command(*line.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert err.startswith("voroprune: error: ")
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("line", "arguments", "options"),
    [
        ("curve in", ["in"], {}),
        ("curve ~/*.npz --seed 0 --relu", ["~/*.npz"], {"seed": 0, "relu": True}),
        (
            "curve in --keep 0.5 25% --method ward my:Own --probes 1,000",
            ["in"],
            {"keep": [0.5, 0.25], "method": ["ward", "my:Own"], "probes": 1000},
        ),
        ("curve --keep=50% in --keep 0.1", ["in"], {"keep": [0.5, 0.1]}),
        ("report in page --method idf lp", ["in", "page"], {"method": ["idf", "lp"]}),
        ("explain --keep 25% in -5 --query -7", ["in", "-5"], {"keep": 0.25, "query": "-7"}),
        ("explain --query=-a=b in -- --json", ["in", "--json"], {"query": "-a=b"}),
        ("evaluate a --queries q b --exhaustive", ["a", "b"], {"queries": "q", "exhaustive": True}),
    ],
)
def test_the_library_gets_what_was_typed_and_no_more(
    command, monkeypatch, line, arguments, options
):
    calls = []
    monkeypatch.setattr(voroprune, line.split()[0], lambda *a, **k: calls.append((list(a), k)))
    assert command(*line.split())[0] == 0
    assert calls == [(arguments, options)]


def test_a_methods_module_is_found_in_the_working_folder(command, monkeypatch):
    Path("local_method.py").write_text("NAME = 'found'")
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    monkeypatch.setattr(voroprune, "curve", lambda *_, **__: import_module("local_method").NAME)
    before = sys.path.copy()
    with pytest.raises(ModuleNotFoundError):
        command("curve", "in", "--method", "ward")
    assert command("curve", "in", "--method", "ward", "local_method:Own") == (0, "found\n", "")
    assert sys.path == before


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (BrokenPipeError("the server hung up"), 1, "the server hung up"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_other_failures_have_their_own_status(command, monkeypatch, error, status, message):
    def fail(_):
        raise error

    monkeypatch.setattr(voroprune, "curve", fail)
    assert command("curve", "in") == (status, "", f"voroprune: error: {message}\n")


def test_a_reader_that_has_left_is_no_failure():
    reading, writing = os.pipe()
    os.close(reading)
    line = [sys.executable, "-m", "voroprune", "--help"]
    done = subprocess.run(line, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")


def test_help_and_version(command):
    assert command("--version") == (0, f"voroprune {metadata.version('voroprune')}\n", "")
    names = [line.split()[0] for line in command("-h")[1].split("Commands:\n")[1].splitlines()]
    helps = {name: command(name, "-h")[1] for name in names}
    assert all("--json" in text for text in helps.values())
    assert "Budget:\n  --keep SHARE" in helps["shrink"]
    assert "--exhaustive" not in helps["evaluate"]


def test_progress_goes_to_stderr_on_a_terminal(command, files, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    _, out, err = command("shrink", "corpus.npz", "small.npz", "--keep", 0.5, "--json")
    assert "Ranking" in err
    assert json.loads(out)["documents"] == 60


def test_help_loads_no_heavy_library():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "voroprune", "shrink", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--max-error" in trace.stdout
    assert not [name for name in ("numpy", "numba", "rich") if f" {name}\n" in trace.stderr]


@pytest.mark.parametrize("has_user_cache", [True, False])
def test_kernels_run_from_a_read_only_install(tmp_path, has_user_cache):
    package = tmp_path / "voroprune"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(voroprune.__file__).parent, package, ignore=ignored)
    # Permissions do not stop root, but a file in the place of a folder does.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if has_user_cache else home.touch()
    env = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    out = subprocess.check_output(
        [sys.executable, "-c", "import voroprune as v; print(v.maxsim([[[2.0]]], [[[3.0]]]))"],
        env=env | {"HOME": str(home), "PYTHONPATH": str(tmp_path)},
        text=True,
    )
    assert out == "[[6.]]\n"
    assert any(home.rglob("*.nbi")) == has_user_cache
