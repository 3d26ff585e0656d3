"""Jobs of many shards: checkpoints, kills, locks, free space, Ray and object storage."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from plaid_files import build, contents
from reference import assert_same

import voroprune
from voroprune import InputError
from voroprune.runtime.checkpoints import Checkpoints

pytestmark = pytest.mark.usefixtures("small_shards")
SHARDED = (
    "import sys, voroprune.cli, voroprune.stores.base as base; base.SHARD_VALUES = 1 << 18; "
    "sys.exit(voroprune.cli.main())"
)


@pytest.fixture(params=["in.npz", "in.parquet", "index"])
def source(request, sample, tmp_path):
    path, docs = tmp_path / request.param, sample[0]
    if request.param == "index":
        build(path, docs)
    else:
        nested = pa.array([{"tags": ["a"] * (n % 3)} if n % 2 else None for n in range(len(docs))])
        voroprune.write(
            docs.replaced(columns={"extra": nested if path.suffix == ".parquet" else docs.lengths}),
            path,
        )
    return path


@pytest.fixture
def saves(monkeypatch):
    """The shards that were computed. `saves.failures` maps a count of them to an error."""

    class Log(list):
        failures = {}  # noqa: RUF012

    log, save = Log(), Checkpoints.save

    def logged(self, shard, result):
        if error := log.failures.pop(len(log), None):
            raise error
        save(self, shard, result)
        log.append((self.folder.name.partition("-")[0], shard))

    monkeypatch.setattr(Checkpoints, "save", logged)
    return log


def named(source, folder):
    return source.parent / folder / f"out{source.suffix}"


def test_shards_change_no_result(source, method, monkeypatch):
    sharded = voroprune.shrink(source, named(source, "many"), keep=0.3, method=method)
    monkeypatch.setattr("voroprune.stores.base.SHARD_VALUES", 1 << 30)
    whole = voroprune.shrink(source, named(source, "one"), keep=0.3, method=method)
    assert_same(sharded, whole)
    assert sharded.report.mean_error == whole.report.mean_error


def test_a_stopped_run_goes_on_and_repeats_no_shard(source, saves):
    voroprune.shrink(source, named(source, "calm"), keep=0.3)
    expected, full = list(saves), OSError(errno.ENOSPC, "No space left on device")
    assert len(expected) > 25
    saves.clear()
    saves.failures.update(
        {3: KeyboardInterrupt(), 15: full, len(expected) - 2: KeyboardInterrupt()}
    )
    for _ in range(3):
        with pytest.raises((KeyboardInterrupt, OSError)):
            voroprune.shrink(source, named(source, "rough"), keep=0.3)
        assert not named(source, "rough").exists()
        (source.parent / "rough").mkdir(exist_ok=True)
    report = voroprune.shrink(source, named(source, "rough"), keep=0.3).report
    assert saves == expected
    assert "earlier run" in str(report)
    assert contents(source.parent / "rough") == contents(source.parent / "calm")
    assert not list(source.parent.glob(".*"))


@pytest.mark.parametrize("change", ["budget", "seed", "vectors", "ids", "damage"])
def test_checkpoints_of_another_job_are_not_used(sample, tmp_path, saves, change):
    docs, path, options = sample[0], tmp_path / "in.npz", {"keep": 0.3, "method": "voronoi"}
    voroprune.write(docs, path)
    saves.failures[30] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        voroprune.shrink(path, tmp_path / "out.npz", **options)
    options |= {"budget": {"keep": 0.4}, "seed": {"seed": 1}}.get(change, {})
    if change in ("vectors", "ids"):  # in place, at the same size and with the old time
        docs = docs.replaced(**{change: getattr(docs, change)[::-1]})
        voroprune.write(docs, tmp_path / "new.npz")
        status = path.stat()
        path.write_bytes((tmp_path / "new.npz").read_bytes())
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    if change == "damage":
        next(tmp_path.glob(".*/reduce-*/1.npz")).write_bytes(b"PK")
        with pytest.raises(OSError, match="run the command again"):
            voroprune.shrink(path, tmp_path / "out.npz", **options)
    saves.clear()
    small = voroprune.shrink(path, tmp_path / "out.npz", **options)
    assert_same(small, voroprune.shrink(docs, **options))
    assert np.array_equal(small.ids, docs.ids)
    assert (("rank", 0) in saves) == (change in ("seed", "vectors"))


def test_kills_at_seeded_moments_end_in_the_same_bytes(source, rng):
    before = contents(source.parent)
    arguments = [
        sys.executable,
        "-c",
        SHARDED,
        "shrink",
        source,
        named(source, "rough"),
        "--keep",
        "0.3",
    ]
    for step in ("survey", "rank", "reduce"):
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as process:
            wanted = f".*/{step}-*/{rng.integers(1, 5)}.npz"
            while process.poll() is None and not list(source.parent.glob(wanted)):
                time.sleep(0.002)
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert not named(source, "rough").exists()
    voroprune.shrink(source, named(source, "rough"), keep=0.3)
    voroprune.shrink(source, named(source, "calm"), keep=0.3)
    assert contents(source.parent / "rough") == contents(source.parent / "calm")
    assert before.items() <= contents(source.parent).items()
    assert not list(source.parent.glob(".*"))


@pytest.mark.parametrize("shard_values", [1 << 18, 1 << 30])
def test_a_second_run_on_one_target_is_refused(sample, tmp_path, monkeypatch, shard_values):
    monkeypatch.setattr("voroprune.stores.base.SHARD_VALUES", shard_values)
    voroprune.write(sample[0], tmp_path / "in.npz")
    arguments, refusals = (tmp_path / "in.npz", tmp_path / "out"), []

    def interrupted(_):
        with (
            monkeypatch.context() as patch,
            pytest.raises(InputError, match="another run") as error,
        ):
            patch.setattr("voroprune.io.atomic.flush", None)
            voroprune.shrink(*arguments, keep=0.9, method="first-k", overwrite=True)
        refusals.append(error)

    monkeypatch.setattr("voroprune.io.atomic.flush", interrupted)
    small = voroprune.shrink(*arguments, keep=0.3, method="first-k")
    assert (len(refusals), len(small.vectors)) == (1, small.report.vectors_after)


def test_free_space_is_checked_before_ranking(source, saves, monkeypatch, command):
    usage = shutil.disk_usage(source)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=500_000))
    status, _, err = command("shrink", source, named(source, "new"), "--keep", 0.9)
    assert (status, "500 kB is free" in err) == (1, True)
    assert {step for step, _ in saves} == {"survey"}


def test_a_dry_run_writes_nothing_and_foresees_the_size(source, command):
    arguments = ("shrink", source, named(source, "new"), "--keep", 0.3, "--json")
    forecast = json.loads(command(*arguments, "--dry-run")[1])
    assert list(source.parent.iterdir()) == [source]
    report = json.loads(command(*arguments)[1])
    assert forecast["output_bytes"] == pytest.approx(report["disk_bytes_after"], rel=0.2)
    assert forecast["documents"] == report["documents"]


def test_large_arrays_spill_to_files_and_give_the_same_ranking(sample, tmp_path, monkeypatch):
    expected = voroprune.shrink(sample[0], keep=0.3, method="voronoi")
    monkeypatch.setattr("voroprune.io.spill.SPILL_BYTES", 1000)
    ranking = voroprune.rank(sample[0])
    assert isinstance(ranking.errors.values, np.memmap)
    ranking.save(tmp_path / "ranking")
    assert_same(voroprune.shrink(sample[0], keep=0.3, ranking=tmp_path / "ranking"), expected)


def test_the_sample_holds_on_to_none_of_the_blocks_that_it_came_from(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("voroprune.core.collection.BATCH_VALUES", 1 << 16)
    monkeypatch.setattr("voroprune.pipeline.survey._SAMPLE_DOCUMENTS", 100)
    docs = list(rng.random((5000, 20, 128), "f4"))  # copied into 200 blocks, as they are read
    voroprune.shrink(docs[:9], keep=0.05, method="first-k")
    tracemalloc.start()
    try:
        voroprune.shrink(docs, tmp_path / "out", keep=0.05, method="first-k")
        assert tracemalloc.get_traced_memory()[1] < 10e6  # the sample is 1 MB of 51
    finally:
        tracemalloc.stop()
