"""Fetches Apache Kafka from Maven Central into the user's cache, installing Java and Maven if need be."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from deploy.programs import install

_POM = Path(__file__).with_name("pom.xml")
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
_PACKAGES = {
    "apt-get": ["default-jre-headless", "maven"],
    "dnf": ["java-21-openjdk-headless", "maven"],
    "pacman": ["jre-openjdk-headless", "maven"],
    "apk": ["openjdk21-jre-headless", "maven"],
    "brew": ["openjdk", "maven"],
}


def classpath() -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kafkasup"
    jars = cache / f"kafka-{hashlib.sha256(_POM.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if missing := [each for each in (["java"] if jars.exists() else ["java", "mvn"]) if not shutil.which(each)]:
            install(f"Apache Kafka needs {' and '.join(missing)}", "Java and Maven", _PACKAGES)
        if not jars.exists():
            print(f"Fetching Apache Kafka, about 55 MB, into {jars}", flush=True)
            partial = jars.with_suffix(".partial")
            options = ["-DincludeScope=runtime", f"-DoutputDirectory={partial}"]
            subprocess.run(["mvn", "-q", "-B", "-f", _POM, _COPY, *options], check=True)
            partial.rename(jars)
    return f"{jars}/*"
