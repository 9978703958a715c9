"""One Apache Kafka process on loopback: its folder, its settings and its signals."""

import contextlib
import errno
import os
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from deploy.kafka.jars import class_archive, classpath

QUICK_JAVA = "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"
"""The quick compiler alone: the optimising one would take a core from a small machine for minutes."""
_SMALL_AND_QUICK = {
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "group.consumer.min.session.timeout.ms": 6000,
    "group.consumer.session.timeout.ms": 6000,
    "group.consumer.min.heartbeat.interval.ms": 500,
    "group.consumer.heartbeat.interval.ms": 500,
    "group.min.session.timeout.ms": 1000,
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "message.max.bytes": 4 << 20,
}


_PORTS = range(20_000, 32_768)
"""Below those that the kernel hands out. A client could take one of those while its server is not up."""
_reserved: list[socket.socket] = []


def free_ports(count: int) -> list[int]:
    """No other process gets the same from this function, since this one keeps the UDP port of each number."""
    ports: list[int] = []
    while len(ports) < count:
        address, holder = ("127.0.0.1", secrets.choice(_PORTS)), socket.socket(type=socket.SOCK_DGRAM)
        try:
            holder.bind(address)
            socket.create_server(address).close()
        except OSError as error:
            holder.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            _reserved.append(holder)
            ports.append(address[1])
    return ports


def run_tool(java: list[str], main_class: str, *arguments: str) -> str:
    done = subprocess.run([*java, main_class, *arguments], capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise RuntimeError(f"{main_class} failed. Kafka needs Java 17 or later.\n{done.stdout}{done.stderr}")
    return done.stdout


class Node:
    """Configure it, format it, and then start and stop it at will. `remove` ends it and deletes its data."""

    def __init__(self, node_id: int, address: str, heap: list[str]) -> None:
        self.id = node_id
        self.address = address
        self.own_session = False
        """Linux can share the CPU by session, and each worker has one. Without its own, a node starves beside them."""
        self._classpath = classpath()
        self.java_options = [*heap, *QUICK_JAVA]
        if class_archive().exists():
            self.java_options += [f"-XX:SharedArchiveFile={class_archive()}", "-Xlog:cds*=off"]
        self._temporary = tempfile.TemporaryDirectory(prefix="kafkasup-kafka-")
        self.folder = Path(self._temporary.name)
        self.data = self.folder / "data"
        self.log = self.folder / "broker.log"
        self._config = self.folder / "server.properties"
        self._process: subprocess.Popen[bytes] | None = None
        self.starts = 0

    def configure(self, settings: dict[str, object]) -> None:
        own = {"node.id": self.id, "log.dirs": self.data, "controller.listener.names": "CONTROLLER"}
        properties = own | _SMALL_AND_QUICK | settings
        self._config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))

    def format(self, *arguments: str) -> None:
        cluster_id = "kafkasupLocalClusterAA"
        self.tool("kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", str(self._config), *arguments)

    def remove(self) -> None:
        self.stop(signal.SIGKILL)
        self._temporary.cleanup()

    @property
    def running(self) -> bool:
        """A frozen node counts as running."""
        return self._process is not None and self._process.poll() is None

    @property
    def written_bytes(self) -> int:
        """To clients and to its disk."""
        assert self._process is not None
        return int(psutil.Process(self._process.pid).io_counters().write_chars)

    def launch(self) -> None:
        """Returns at once."""
        command = [*self.java_command(), "kafka.Kafka", str(self._config)]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=self.own_session)

    def start(self) -> None:
        """Returns once it answers as a broker."""
        self.launch()
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 200})
        deadline = time.monotonic() + 180
        while self.running and time.monotonic() < deadline:
            with contextlib.suppress(KafkaException):
                if self.id in admin.list_topics(timeout=1).brokers and self.running:
                    self.starts += 1
                    return
            time.sleep(0.05)
        raise RuntimeError(f"Kafka did not start. Its log ends:\n{self.log.read_text()[-3000:]}")

    def take_larger_share(self) -> None:
        """Of the CPU, against other sessions, until it stops. It needs `own_session`, and does nothing without root."""
        assert self._process is not None and self.own_session
        with contextlib.suppress(OSError):
            Path(f"/proc/{self._process.pid}/autogroup").write_text("-8")

    def stop(self, number: int = signal.SIGTERM) -> None:
        if self._process is not None:
            self._process.send_signal(number)
            self.thaw()
            self._process.wait()

    def freeze(self) -> None:
        """Connections stay open and get no answer."""
        assert self._process is not None
        self._process.send_signal(signal.SIGSTOP)
        # On a busy machine its threads go on answering for a while. Its parent hears once they all have stopped.
        until, states = time.monotonic() + 10, os.WSTOPPED | os.WEXITED | os.WNOWAIT | os.WNOHANG
        with contextlib.suppress(ChildProcessError):
            while os.waitid(os.P_PID, self._process.pid, states) is None and time.monotonic() < until:
                time.sleep(0.002)

    def thaw(self) -> None:
        assert self._process is not None
        self._process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def tool(self, main_class: str, *arguments: str) -> str:
        """Run one of Kafka's own tools and return what it prints."""
        return run_tool(self.java_command(), main_class, *arguments)

    def java_command(self) -> list[str]:
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        return ["java", *self.java_options, quiet, "-cp", self._classpath]
