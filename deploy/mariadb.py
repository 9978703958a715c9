"""One real MariaDB server on loopback, for tests. Run this module to install it, if it is missing."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Self

import pymysql

from deploy.kafka.node import free_ports
from deploy.programs import install

_PACKAGES = {
    "apt-get": ["mariadb-server-core"],  # The server alone, with no service that starts it.
    "dnf": ["mariadb-server"],
    "pacman": ["mariadb"],
    "apk": ["mariadb"],
    "brew": ["mariadb"],
}
_OPTIONS = (
    "--no-defaults",
    "--bind-address=127.0.0.1",
    "--skip-name-resolve",
    "--skip-grant-tables",  # With no accounts to keep, it starts on an empty folder.
    "--innodb-buffer-pool-size=32M",
    "--innodb-log-file-size=8M",
    "--innodb-use-native-aio=0",  # With io_uring, its files can stay locked for a while after a kill.
    # A commit outlives a kill of the server, and does not wait for the disk.
    "--innodb-flush-log-at-trx-commit=2",
    "--debug-no-sync",
)


def _program() -> str | None:
    """It is often off an ordinary user's PATH."""
    return shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin:/usr/libexec")


class MariaDB:
    """A context manager. Its data goes when it ends."""

    def __init__(self) -> None:
        if (program := _program()) is None:
            raise RuntimeError("MariaDB is not installed. `make test` installs it.")
        self._program = program
        (self._port,) = free_ports(1)
        self._folder = tempfile.TemporaryDirectory(prefix="kafkasup-mariadb-")
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._databases = 0

    def __enter__(self) -> Self:
        if self._user:
            shutil.chown(self._folder.name, self._user)
        self.start()
        # Its new files are whole only after a clean stop. Killed before that, it could not start again.
        self._process.terminate()
        self._process.wait()
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()

    def start(self) -> None:
        """Returns once it answers."""
        folder, log = self._folder.name, Path(self._folder.name, "log")
        places = f"--datadir={folder}", f"--tmpdir={folder}", f"--socket={folder}/socket", f"--port={self._port}"
        with log.open("ab") as file:
            command = [self._program, *_OPTIONS, *places]
            self._process = subprocess.Popen(command, cwd=folder, user=self._user, stdout=file, stderr=file)
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self._connect().close()
            except pymysql.OperationalError:
                time.sleep(0.05)
            else:
                return
        self.stop()
        raise RuntimeError(f"MariaDB did not start. Its log ends:\n{log.read_text()[-3000:]}")

    def stop(self) -> None:
        """At once, as in a crash."""
        self._process.kill()
        self._process.wait()

    def check_rights(self, *grants: str) -> None:
        """From now on only the users that these GRANT statements name can log in."""
        self.stop()
        # As mariadb-install-db would, which needs more packages than the server's.
        script, *_ = (Path(self._program).resolve().parents[1] / "share").glob("m*/m*_system_tables.sql")
        command = [self._program, *_OPTIONS, f"--datadir={self._folder.name}", "--bootstrap"]
        sql = b"CREATE DATABASE IF NOT EXISTS mysql;\nUSE mysql;\n" + script.read_bytes()
        subprocess.run(command, input=sql, cwd=self._folder.name, user=self._user, capture_output=True, check=True)
        self.start()
        with self._connect() as connection:
            for statement in "FLUSH PRIVILEGES", *grants:
                connection.cursor().execute(statement)

    def new_database(self) -> str:
        """Returns its URL."""
        self._databases += 1
        with self._connect() as connection:
            connection.cursor().execute(f"CREATE DATABASE test_{self._databases}")
        return f"mysql://tester@127.0.0.1:{self._port}/test_{self._databases}"

    def _connect(self) -> pymysql.Connection:
        return pymysql.connect(host="127.0.0.1", port=self._port, user="tester", ssl_disabled=True)


if __name__ == "__main__" and _program() is None:
    install("The tests of stores need a database server", "MariaDB", _PACKAGES)
