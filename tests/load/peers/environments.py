"""Gives each peer an environment of its own in the user's cache. Both functions return the command that starts it."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from deploy.kafka.jars import CACHE, copy_jars
from deploy.programs import install

_HERE = Path(__file__).parent
_JVM_FLAGS = ["-XX:+UseParallelGC", "-Xms2g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
"""For throughput. A heap that has to grow does so by full collections, each as long as much of a run."""
_JDK = {
    "apt-get": ["default-jdk-headless", "maven"],
    "dnf": ["java-21-openjdk-devel", "maven"],
    "pacman": ["jdk-openjdk", "maven"],
    "apk": ["openjdk21-jdk", "maven"],
    "brew": ["openjdk", "maven"],
}


def python(script, pins, at_least=(3, 11)):
    """On the benchmark's own interpreter, unless that is too old."""
    uv = shutil.which("uv") or Path(sys.executable).with_name("uv")

    def make(folder):
        interpreter = sys.executable if sys.version_info >= at_least else _interpreter(uv, folder, at_least)
        _run(uv, "venv", "-q", "--no-project", "--python", interpreter, folder / "venv")
        _run(uv, "pip", "install", "-q", "--python", folder / "venv/bin/python", *pins)

    return [_made(script, " ".join(pins), f"{pins} {sys.version}", make) / "venv/bin/python", _HERE / f"{script}.py"]


def java(main):
    pom, source = _HERE / "pom.xml", _HERE / f"{main}.java"

    def make(folder):
        if not (shutil.which("javac") and shutil.which("mvn")):
            install("Parallel Consumer needs javac and mvn", "a JDK and Maven", _JDK)
        copy_jars(pom, folder)
        _run("javac", "-proc:none", "-cp", f"{folder}/*", "-d", folder, source)

    folder = _made("jvm", "Parallel Consumer", pom.read_text() + source.read_text(), make)
    return ["java", *_JVM_FLAGS, "-cp", f"{folder}:{folder}/*", main]


def _made(name, what, recipe, make):
    """A changed recipe gets a new folder. One without its marker was cut short, and is made again."""
    folder = CACHE / f"peer-{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "peers.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            print(f"Installing {what} into {folder}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            (folder / "ready").touch()
    return folder


def _interpreter(uv, folder, version):
    """Given only a version, uv takes one from PATH or downloads it. Unlike `which`, it sees through a dead shim."""
    version = "{}.{}".format(*version)
    is_found = subprocess.run([uv, "python", "find", "--no-project", version], capture_output=True).returncode == 0
    if is_found or not shutil.which("micromamba"):
        return version
    print(f"It needs Python {version}. Fetching that from conda-forge.", flush=True)
    _run("micromamba", "create", "-q", "-y", "-p", folder / "python", "-c", "conda-forge", f"python={version}")
    return folder / "python/bin/python"


def _run(*command):
    subprocess.run(command, check=True)
