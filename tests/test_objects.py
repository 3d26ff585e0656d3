"""Targets on object storage: moto's S3 on this machine, and a folder for the other systems."""

import gc
from urllib.parse import urlencode

import pytest
from pyarrow import fs
from reference import assert_same, random_docs

import voroprune
from voroprune import InputError
from voroprune.stores import objects, open_store
from voroprune.stores.base import record_of

OLD, NEW = random_docs([9, 8]), random_docs([40, 30, 20])


@pytest.fixture(scope="module")
def server(require):
    server = require("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "{}:{}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(server, monkeypatch, tmp_path):
    """Makes a name in this test's own folder of a bucket into a URL."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {"endpoint_override": server, "scheme": "http", "region": "us-east-1"}
    query = urlencode(options | {"allow_bucket_creation": "true"})

    def url(name):
        return f"s3://me:secret@bucket/{tmp_path.name}/{name}?{query}"

    fs.FileSystem.from_uri(url(""))[0].create_dir("bucket")
    return url


@pytest.fixture
def other(monkeypatch, tmp_path):
    """The same for a system that writes in place, as HDFS does."""

    def file_system(url):
        return fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), url[8:].rstrip("/")

    for module in ("objects", "parquet"):
        monkeypatch.setattr(f"voroprune.stores.{module}.file_system", file_system)
    (tmp_path / "bucket").mkdir()
    return lambda name: f"other://bucket/{name}"


def names_in(url):
    system, root = objects.file_system(url)
    return [info.base_name for info in system.get_file_info(fs.FileSelector(root))]


@pytest.mark.parametrize("system", ["s3", "other"])
def test_an_interrupted_upload_leaves_the_old_object(request, monkeypatch, system):
    def half(file, sink):
        sink.write(file.read(500))
        raise KeyboardInterrupt

    url = request.getfixturevalue(system)
    voroprune.write(OLD, url("a.parquet"))
    with monkeypatch.context() as patch:
        patch.setattr(objects, "_copy", half)
        for name in ("a.parquet", "b.parquet"):
            with pytest.raises(KeyboardInterrupt):
                voroprune.write(NEW, url(name), overwrite=True)
    gc.collect()
    assert names_in(url("")) == ["a.parquet"]
    assert_same(voroprune.read(url("a.parquet")), OLD)
    voroprune.write(NEW, url("a.parquet"), overwrite=True)
    assert names_in(url("")) == ["a.parquet"]
    assert_same(voroprune.read(url("a.parquet")), NEW)


@pytest.mark.parametrize("step", ["upload_part", "complete_multipart_upload"])
def test_an_upload_that_the_server_refuses_leaves_the_old_object(s3, require, monkeypatch, step):
    def refuse(*_, **__):
        raise require("moto.s3.exceptions").S3AccessDeniedError

    voroprune.write(OLD, s3("a.parquet"))
    monkeypatch.setattr(require("moto.s3.models").S3Backend, step, refuse)
    with pytest.raises(ConnectionError, match=r"a\.parquet") as error:
        voroprune.write(NEW, s3("a.parquet"), overwrite=True)
    assert "secret" not in str(error.value)
    del error
    gc.collect()
    assert_same(voroprune.read(s3("a.parquet")), OLD)


def test_a_folder_is_replaced_only_if_its_record_lists_all_of_it(s3):
    voroprune.write(OLD, s3("theirs/part-0.parquet"))
    with pytest.raises(InputError, match="nothing shows that voroprune wrote it"):
        voroprune.write(NEW, s3("theirs"), overwrite=True)
    assert_same(voroprune.read(s3("theirs")), OLD)

    voroprune.write(OLD, s3("ours"))
    voroprune.shrink(NEW, s3("ours"), keep=0.5, method="ward", overwrite=True)
    assert names_in(s3("ours")) == ["part-0.parquet"]
    voroprune.write(OLD, s3("ours/added.parquet"))
    assert record_of(open_store(s3("ours"))).documents == 3
    with pytest.raises(InputError, match=r"it holds .*added\.parquet"):
        voroprune.write(NEW, s3("ours"), overwrite=True)
