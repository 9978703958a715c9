"""Installs what a local server needs, with the system's package manager."""

import os
import shutil
import subprocess
import sys

_INSTALL = {
    "apt-get": ["install", "-qy"],
    "dnf": ["install", "-y"],
    "pacman": ["-S", "--noconfirm"],
    "apk": ["add"],
    "brew": ["install"],
}


def install(why: str, what: str, packages: dict[str, list[str]]) -> None:
    """`packages` has the names under each package manager. It says what it does first."""
    installer = next(filter(shutil.which, _INSTALL), None)
    if installer is None:
        sys.exit(f"{why}. Install {what}, then try again.")
    print(f"{why}. Installing {what} with {installer}.", flush=True)
    command = [installer] if os.geteuid() == 0 or installer == "brew" else ["sudo", installer]
    if installer == "apt-get":
        subprocess.run([*command, "update", "-q"], check=True)
    subprocess.run([*command, *_INSTALL[installer], *packages[installer]], check=True)
    if installer == "brew":
        subprocess.run([*command, "link", "--force", *packages[installer]], check=True)
