import subprocess
import sys
from pathlib import Path


def test_missing_java_is_installed_with_the_systems_package_manager_after_saying_so(tmp_path):
    # Stand-ins: the real ones would change this machine.
    scripts = {"apt-get": 'echo "apt-get $*"', "sudo": 'exec "$@"'}
    for name, line in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    command = [sys.executable, "-m", "deploy.kafka.broker", "--fetch"]
    environ = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environ, capture_output=True, text=True)
    assert done.stdout.splitlines()[:3] == [
        "Apache Kafka needs java and mvn. Installing Java and Maven with apt-get.",
        "apt-get update -q",
        "apt-get install -qy default-jre-headless maven",
    ]
