"""Run this module to install the programs that check the deployment files and the console, if they are missing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from deploy.programs import install

_PROMETHEUS = {
    "apt-get": ["--no-install-recommends", "prometheus"],  # It recommends an exporter, which is another daemon.
    "dnf": ["golang-github-prometheus"],
    "pacman": ["prometheus"],
    "apk": ["prometheus"],
    "brew": ["prometheus"],
}
_CHROMIUM = {"apt-get": ["--no-install-recommends", "chromium"], "brew": ["--cask", "chromium"]}
_CHROMIUM |= {name: ["chromium"] for name in ("dnf", "pacman", "apk")}
_SYSTEMD = {"apt-get": ["--no-install-recommends", "systemd"], "dnf": ["systemd"], "pacman": ["systemd"]}


def _install_prometheus() -> None:
    had_server = shutil.which("prometheus") is not None
    install("The tests of the alerts and the dashboard need it", "Prometheus", _PROMETHEUS)
    # Debian starts the servers that it installs, now and at each boot. The tests run their own.
    if not had_server and shutil.which("apt-get") and shutil.which("systemctl"):
        sudo = [] if os.geteuid() == 0 else ["sudo"]
        now = ["--now"] if Path("/run/systemd/system").exists() else []
        subprocess.run([*sudo, "systemctl", "disable", *now, "prometheus"], check=True)


if __name__ == "__main__":
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        _install_prometheus()
    if not (shutil.which("chromium") or shutil.which("chromium-browser")):
        install("The tests of the console need a browser", "Chromium", _CHROMIUM)
    if not shutil.which("systemd-analyze"):
        if any(map(shutil.which, _SYSTEMD)):
            install("A test of the unit file needs systemd-analyze", "systemd", _SYSTEMD)
        else:
            print("This system has no systemd-analyze, so the test that runs it will fail.", file=sys.stderr)
