"""Ray and object storage, both on loopback and set up by the tests themselves."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from urllib.parse import urlencode

import psutil
import pytest
from plaid_files import build, contents
from reference import assert_same

import voroprune
from voroprune import InputError
from voroprune.runtime.cluster import private_environment

pytestmark = pytest.mark.usefixtures("small_shards")


@pytest.fixture(scope="module")
def address(require):
    """Of a cluster with two nodes."""
    with private_environment():
        cluster = require("ray.cluster_utils").Cluster()
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        cluster.add_node(include_dashboard=False, **node)
        cluster.add_node(**node)
        yield cluster.address
        cluster.shutdown()


@pytest.mark.parametrize(("name", "method"), [("in.parquet", "voronoi"), ("index", "refit")])
def test_two_nodes_give_the_local_result_though_a_worker_is_killed(
    address, sample, tmp_path, name, method
):
    source, killed = tmp_path / name, []
    build(source, sample[0]) if name == "index" else voroprune.write(sample[0], source)

    def kill_a_worker():
        while not killed and not (tmp_path / "ray").exists():
            ours = (
                psutil.Process().children(recursive=True)
                if list(tmp_path.glob(".*/rank-*/*.npz"))
                else []
            )
            for process in ours:
                with suppress(psutil.Error):
                    if not killed and "_in_worker" in " ".join(process.cmdline()):
                        process.kill()
                        killed.append(process)
            time.sleep(0.005)

    threading.Thread(target=kill_a_worker, daemon=True).start()
    options = {"keep": 0.3, "method": method}
    voroprune.shrink(source, tmp_path / "ray", engine="ray", address=address, **options)
    voroprune.shrink(source, tmp_path / "local", **options)
    assert killed
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")


def test_bad_input_on_a_worker_is_one_line(address, sample, tmp_path):
    docs = sample[0].replaced(token_data=None)
    voroprune.write(docs, tmp_path / "in.parquet")
    with pytest.raises(InputError, match=r"^\S+in\.parquet: the method needs 'token_ids'"):
        voroprune.shrink(
            tmp_path / "in.parquet",
            tmp_path / "out",
            keep=0.5,
            method="idf",
            engine="ray",
            address=address,
        )
    with pytest.raises(InputError, match="Parquet or PLAID"):
        voroprune.shrink(docs, tmp_path / "out", keep=0.5, engine="ray")


def test_a_ray_that_we_start_talks_to_loopback_alone(require, sample, tmp_path):
    require("ray")
    voroprune.write(sample[0], tmp_path / "in.parquet")
    arguments = [
        "shrink",
        "in.parquet",
        "out.parquet",
        "--keep",
        "0.3",
        "--engine",
        "ray",
        "--json",
    ]
    command = [sys.executable, "-c", "import sys, voroprune.cli; sys.exit(voroprune.cli.main())"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    peers = set()
    with psutil.Popen(
        [*command, *arguments], cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                for process in [run, *run.children(recursive=True)]:
                    peers |= {link.raddr.ip for link in process.net_connections() if link.raddr}
            time.sleep(0.2)
        assert json.load(run.stdout)["documents"] == len(sample[0])
    assert {peer.removeprefix("::ffff:") for peer in peers} - {"::1"} == {"127.0.0.1"}
    assert_same(voroprune.read(tmp_path / "out.parquet"), voroprune.shrink(sample[0], keep=0.3))


def test_parquet_on_object_storage(require, sample, monkeypatch):
    from pyarrow import fs

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = require("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"endpoint_override": "{}:{}".format(*server.get_host_and_port()), "scheme": "http"}
    query = urlencode(options | {"region": "us-east-1", "allow_bucket_creation": "true"})
    source, target = (f"s3://me:secret@bucket/{name}?{query}" for name in ("in.parquet", "small"))
    try:
        fs.FileSystem.from_uri(source)[0].create_dir("bucket")
        voroprune.write(sample[0], source)
        assert_same(
            voroprune.shrink(source, target, keep=0.3), voroprune.shrink(sample[0], keep=0.3)
        )
        for again, message in ((target, "exists"), (source, "lie apart")):
            with pytest.raises(InputError, match=message) as error:
                voroprune.shrink(source, again, keep=0.3)
            assert "secret" not in str(error.value)
    finally:
        server.stop()
