"""The releases of kafkasup, taken from git history, beside the present code. All use the same dependencies."""

import compileall
import fcntl
import functools
import os
import subprocess
import tempfile
from pathlib import Path

from deploy.kafka.jars import CACHE

FIRST, SECOND = RELEASES = "e380d10", "f592351"
RELEASED, PRESENT = RELEASES[-1], "present"
_CHECKOUT = Path(__file__).resolve().parents[2]
_TELL = """

import os as _os, sys as _sys
from pathlib import Path as _Path

@app.on_process_start
def _tell_which_code_runs():
    files = [getattr(each, "__file__", None) for name, each in list(_sys.modules.items()) if "kafkasup." in name]
    _Path(_os.environ["RECORDER"], f"code-{_os.getpid()}").write_text("\\n".join(filter(None, files)))
"""


def _folder_of(commit):
    return (CACHE / f"release-{commit}").resolve()


@functools.cache
def _installed(commit):
    folder = _folder_of(commit)
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "release-lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            packages = "src", "shared", "supervisor", "worker"
            archive = subprocess.run(["git", "-C", _CHECKOUT, "archive", commit, *packages], capture_output=True)
            if archive.returncode:
                raise RuntimeError(
                    f"The upgrade tests need commit {commit} from git history. Use a full clone, or run "
                    f"`git fetch --unshallow`. git said: {archive.stderr.decode().strip()}"
                )
            partial = Path(tempfile.mkdtemp(dir=CACHE))
            subprocess.run(["tar", "-x", "-C", partial], input=archive.stdout, check=True)
            partial.rename(folder)
        compileall.compile_dir(folder, quiet=1)
    return folder


def environ(release):
    """The variables with which `python -m kafkasup` runs that release."""
    return {} if release == PRESENT else {"PYTHONPATH": str(_installed(release) / "src")}


@functools.cache
def release_of(*files):
    """The release that all these modules belong to."""
    paths = [Path(os.path.realpath(each)) for each in files]
    (release,) = {next((it for it in RELEASES if path.is_relative_to(_folder_of(it))), PRESENT) for path in paths}
    return release


class Releases:
    """Runs any release in a scene, once its app is written, and knows which code each worker loaded."""

    def __init__(self, scene, env=None):
        self._scene = scene
        self._env = env or {}
        with (scene.folder / "app.py").open("a") as app:
            app.write(_TELL)

    def start(self, release, *flags, host="a"):
        return self._scene.start(*flags, "-Xheartbeat.interval.ms=100", host=host, env=self._env | environ(release))

    def command(self, release, *arguments, code=0, host="a", **env):
        """Returns what it printed."""
        done = self._scene.command(*arguments, host=host, env=self._env | environ(release) | env)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    def of_worker(self, pid):
        return release_of(*(self._scene.folder / f"code-{pid}").read_text().splitlines())

    def that_ran(self, record):
        """The release of each call for this record, in order."""
        return [self.of_worker(run.pid) for run in self._scene.runs_of(record)]
