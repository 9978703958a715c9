"""`make shop`: the web app and the worker, on a broker and a database that are thrown away afterwards."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress

from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from deploy.kafka.broker import Broker
from examples.shop.data import COMMANDS, EVENTS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", default="8000")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kafkasup-shop-"))
        print("Starting Apache Kafka.", flush=True)
        brokers = stack.enter_context(Broker()).address
        admin = AdminClient({"bootstrap.servers": brokers})
        for created in admin.create_topics([NewTopic(name, 4) for name in (COMMANDS, EVENTS)]).values():
            created.result()
        del admin
        environ = os.environ | {
            "KAFKASUP_BROKERS": brokers,
            "KAFKASUP_RUN_DIR": f"{folder}/run",
            "DATABASE_URL": f"sqlite+aiosqlite:///{folder}/shop.db",
        }
        for command in (
            ["kafkasup", "start", "examples.shop.worker:app", "-g", "shop", "--procs", "1"],
            ["uvicorn", "examples.shop.web:web", "--port", options.port],
        ):
            process = subprocess.Popen([sys.executable, "-m", *command], env=environ, start_new_session=True)
            stack.enter_context(process)
            stack.callback(process.terminate)
        print(f"The shop is at http://127.0.0.1:{options.port}. Ctrl-C ends it.", flush=True)
        sys.exit(process.wait())


main()
