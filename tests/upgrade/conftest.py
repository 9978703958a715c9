import functools
import json
import pickle
import subprocess
import sys
from types import SimpleNamespace

import pytest

from kafkasup.shared.ipc.rundir import RunDir
from tests.support.supervisor import clean_environ
from tests.upgrade import stored as samples
from tests.upgrade.releases import RELEASED, RELEASES, environ, release_of


@pytest.fixture(params=[pytest.param(it, marks=() if it == RELEASED else pytest.mark.long) for it in RELEASES])
def released(request):
    """For a test that takes long. `make test` runs it with the last release, and `make long` with the others."""
    return request.param


@pytest.fixture
def scene(scene):
    """These tests produce many times, and each new producer waits about a second for its id."""
    scene.producer = scene.kafka.producer()
    return scene


@pytest.fixture(scope="session")
def stored_by(tmp_path_factory):
    """Gives what a release stores: its `run_dir`, and the values that it would send to Kafka."""

    @functools.cache
    def stored(release):
        folder, command = tmp_path_factory.mktemp(release), [sys.executable, "-P", samples.__file__, release]
        files = subprocess.check_output(command, cwd=folder, env=clean_environ(**environ(release)), timeout=60)
        assert release_of(*json.loads(files)) == release
        values = pickle.loads((folder / "sample.pickle").read_bytes())
        return SimpleNamespace(run_dir=RunDir(folder / samples.RUN_DIR), **values)

    return stored
