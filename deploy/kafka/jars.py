"""Fetches Apache Kafka from Maven Central into the user's cache, installing Java and Maven if need be."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

_POM = Path(__file__).with_name("pom.xml")
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
_INSTALLERS = {
    "apt-get": [["update", "-q"], ["install", "-qy", "default-jre-headless", "maven"]],
    "dnf": [["install", "-y", "java-21-openjdk-headless", "maven"]],
    "pacman": [["-S", "--noconfirm", "jre-openjdk-headless", "maven"]],
    "apk": [["add", "openjdk21-jre-headless", "maven"]],
    "brew": [["install", "openjdk", "maven"], ["link", "--force", "openjdk"]],
}


def classpath() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kafkasup"
    jars = cache / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _install_missing(["java"] if jars.exists() else ["java", "mvn"])
        if not jars.exists():
            print(f"Fetching Apache Kafka, about 55 MB, into {jars}", flush=True)
            partial = jars.with_suffix(".partial")
            options = ["-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
            subprocess.run(["mvn", "-q", "-B", "-f", _POM, _COPY, *options], check=True)
            partial.rename(jars)
    return f"{jars}/*"


def _install_missing(programs: list[str]) -> None:
    missing = " and ".join(program for program in programs if not shutil.which(program))
    if not missing:
        return
    installer = next(filter(shutil.which, _INSTALLERS), None)
    if installer is None:
        sys.exit(f"Apache Kafka needs {missing}. Install Java 17 or later and Maven, then try again.")
    print(f"Apache Kafka needs {missing}. Installing Java and Maven with {installer}.", flush=True)
    sudo = [] if os.geteuid() == 0 or installer == "brew" else ["sudo"]
    for arguments in _INSTALLERS[installer]:
        subprocess.run([*sudo, installer, *arguments], check=True)
