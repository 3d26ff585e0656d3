import os
from importlib import import_module

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from voroprune.cli import main
from voroprune.demo import load_sample
from voroprune.methods import METHODS

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sample():
    """Real ColBERTv2 documents, queries and qrels."""
    return load_sample()


@pytest.fixture(params=METHODS)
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
        return pytest.importorskip(name, reason=f"needs {name}: pip install '.[encode]'")

    return imported


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command in a scratch folder; returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run
