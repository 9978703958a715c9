"""One real Apache Kafka node on loopback, for tests, benchmarks and `make kafka`."""

import argparse
import contextlib
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from deploy.kafka.jars import classpath

LOGIN = "tester", "not-a-secret"
"""For the SASL/PLAIN listener. This user may do only what ACLs allow."""


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Broker:
    """A context manager. Its data goes when it ends."""

    def __init__(self, port: int | None = None, settings: dict[str, object] | None = None) -> None:
        plain, sasl, controller = free_ports(3)
        self.address = f"127.0.0.1:{port or plain}"
        self.sasl_address = f"127.0.0.1:{sasl}"
        self._classpath = classpath()
        self._folder = tempfile.TemporaryDirectory(prefix="kafkasup-kafka-")
        self._config = Path(self._folder.name, "server.properties")
        self._log = Path(self._folder.name, "broker.log")
        self._process: subprocess.Popen[bytes] | None = None
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": (
                f"PLAINTEXT://{self.address},SASL_PLAINTEXT://{self.sasl_address},CONTROLLER://127.0.0.1:{controller}"
            ),
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": (
                'org.apache.kafka.common.security.plain.PlainLoginModule required user_{}="{}";'.format(*LOGIN)
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "log.dirs": Path(self._folder.name, "data"),
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 2,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.backoff.ms": 500,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "message.max.bytes": 4 << 20,
            **(settings or {}),
        }
        self._config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))

    def __enter__(self) -> Self:
        self.tool("kafka.tools.StorageTool", "format", "-t", "kafkasupLocalClusterAA", "-c", str(self._config))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(signal.SIGKILL)
        self._folder.cleanup()

    def start(self) -> None:
        """Returns once it answers."""
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._java("kafka.Kafka", str(self._config)), stdout=log, stderr=log)
        admin = AdminClient({"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 200})
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(KafkaException):
                if admin.list_topics(timeout=1).brokers and self._process.poll() is None:
                    return
        raise RuntimeError(f"Kafka did not start. Its log ends:\n{self._log.read_text()[-3000:]}")

    def stop(self, number: int = signal.SIGTERM) -> None:
        if self._process is not None:
            self._process.send_signal(number)
            self._process.wait()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Connections stay open and get no answer."""
        assert self._process is not None
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def tool(self, main_class: str, *arguments: str) -> str:
        """Run one of Kafka's own tools and return what it prints."""
        done = subprocess.run(self._java(main_class, *arguments), capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise RuntimeError(f"{main_class} failed. Kafka needs Java 17 or later.\n{done.stdout}{done.stderr}")
        return done.stdout

    def _java(self, *arguments: str) -> list[str]:
        # The quick compiler alone: the optimising one would take a core from a small machine for minutes.
        options = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        return ["java", *options, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", self._classpath, *arguments]


def main() -> None:
    parser = argparse.ArgumentParser(description="Run Apache Kafka on loopback until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--fetch", action="store_true", help="only fetch the jars")
    options = parser.parse_args()
    if options.fetch:
        classpath()
        return
    try:
        socket.create_server(("127.0.0.1", options.port)).close()
    except OSError as error:
        parser.error(f"port {options.port} cannot be used ({error.strerror}). Try: make kafka ARGS='--port 19092'")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Broker(options.port, {"num.partitions": 8}) as broker:
        print(f"Kafka listens on {broker.address}. Producing to a new topic makes it, with 8 partitions.")
        print("Ctrl-C stops it and deletes its data.", flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
