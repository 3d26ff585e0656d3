import json
import os
import shutil
import subprocess
import sys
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
        ("prune good.npz", "invalid choice"),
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
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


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
    assert "numpy" not in trace.stderr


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
