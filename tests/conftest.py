import os
import sys
from importlib import import_module, util

import numpy as np
import pytest
from engines import Engine
from hypothesis import HealthCheck, settings
from tiny_model import tiny_model

from voroprune.cli import main
from voroprune.demo import load_sample
from voroprune.methods import MAIN_METHODS

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Spread the whole suite over up to four cores, a file to a worker, unless -n is given."""
    is_whole = not config.option.file_or_dir and not hasattr(config, "workerinput")
    if is_whole and getattr(config.option, "numprocesses", 0) is None:
        config.option.numprocesses = min(4, os.cpu_count() or 1)
        config.option.dist = "loadfile"


@pytest.fixture(scope="session")
def sample():
    """Real ColBERTv2 documents, queries and qrels."""
    return load_sample()


@pytest.fixture(params=MAIN_METHODS)
def method(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def require():
    """Import an optional package. Without it a test is skipped, except in CI, where it fails."""

    def imported(name):
        if os.environ.get("VOROPRUNE_TEST_EXTRAS"):
            return import_module(name)
        return pytest.importorskip(name, reason=f"needs {name}; .ci/run installs it")

    return imported


@pytest.fixture(scope="session")
def engine():
    """A real PLAID engine by name. Like optional packages, they are required in CI alone."""
    running = {}

    def started(name):
        if not os.environ.get("VOROPRUNE_ENGINES") and not os.environ.get("VOROPRUNE_TEST_EXTRAS"):
            pytest.skip(f"needs the engine {name}; see tests/engines/install.sh")
        if name not in running:
            running[name] = Engine(name)
        return running[name]

    yield started
    for process in running.values():
        process.close()


@pytest.fixture(scope="session")
def model(require, tmp_path_factory):
    return tiny_model(require, tmp_path_factory.mktemp("model"))


@pytest.fixture
def colpali(require):
    """Its real poolers. The package's own __init__ would load every vision model first."""
    require("torch")
    if "colpali_engine" not in sys.modules and (spec := util.find_spec("colpali_engine")):
        sys.modules["colpali_engine"] = util.module_from_spec(spec)
    require("colpali_engine.compression.token_pooling")


@pytest.fixture
def small_shards(monkeypatch):
    """Makes the sample a job of many shards, which has checkpoints."""
    monkeypatch.setattr("voroprune.stores.base.SHARD_VALUES", 1 << 18)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command in a scratch folder; returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run
