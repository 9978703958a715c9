"""Which build runs. The compiled one must be there, so these tests need a C compiler at the install."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kafkasup._compiled import _SOURCES, MODULES, full_name
from tests.support.plain_python import VARIABLE

ROOT = Path(__file__).parents[2]
OF_THE_CORE = "core", "core_order", "ledger", "lending", "outbox", "outage_rule", "retry", "headers", "send", "testing"
LOADED = f"""
import importlib, sys
print(*{{importlib.import_module(name).__file__.rpartition(".")[2] for name in {list(map(full_name, MODULES))}}})
print(getattr(sys, "_is_gil_enabled", bool)())
"""


def python(*arguments, cwd=ROOT, plain="0"):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | {VARIABLE: plain}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def copy(tmp_path):
    """Python finds it before the installed one."""
    shutil.copytree(ROOT / "src/kafkasup", tmp_path / "kafkasup")
    return tmp_path


def test_the_compiled_build_is_loaded_and_leaves_the_gil_as_it_was():
    had_gil = python("-c", 'import sys; print(getattr(sys, "_is_gil_enabled", bool)())').strip()
    assert python("-c", LOADED).split() == ["so", had_gil]
    assert python("-m", "kafkasup", "--version").endswith(", compiled\n")


def test_every_file_of_c_types_counts_towards_the_checksum():
    found = {str(each.relative_to(ROOT)) for folder in ("shared", "worker") for each in (ROOT / folder).rglob("*.pxd")}
    assert found == {each for each in _SOURCES if each.endswith(".pxd")}


def test_the_plain_source_can_be_asked_for():
    assert python("-c", LOADED, plain="1").split()[0] == "py"
    assert python("-m", "kafkasup", "--version", plain="1").endswith(", plain Python\n")


@pytest.mark.parametrize("edited", ["worker/core/lanes.py", "worker/core/jobs.pxd"])
def test_a_stale_binary_never_hides_an_edit(copy, edited):
    assert python("-c", LOADED, cwd=copy).split()[0] == "so"
    with (copy / "kafkasup" / edited).open("a") as file:
        file.write("# An edit.\n")
    assert python("-c", LOADED, cwd=copy).splitlines()[0] == "py"
    assert "source has changed" in python("-c", "from kafkasup._compiled import *; print(why_plain())", cwd=copy)


def test_with_one_binary_missing_none_is_loaded(copy):
    for each in (copy / "kafkasup/_compiled").glob("lanes_*"):
        each.unlink()
    assert python("-c", LOADED, cwd=copy).splitlines()[0] == "py"


def test_the_cores_tests_pass_on_the_compiled_build_too():
    files = [f"tests/unit/test_{name}.py" for name in OF_THE_CORE]
    assert " passed" in python("-m", "pytest", "-qx", "-m", "not plain_python and not long", *files)
