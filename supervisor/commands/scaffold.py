"""What `kafkasup init` writes."""

import json

from kafkasup.shared.config.client_settings import DEFAULT_HANDLER_TIMEOUT_S
from kafkasup.shared.config.settings import DECLARED

APP = '''\
import logging

from kafkasup import App, Record

app = App()
log = logging.getLogger("app")


@app.handler("orders")
def handle(record: Record) -> None:
    """Returning finishes the record. If this raises, the record is retried and then dead-lettered."""
    log.info("Got %s with %d bytes.", record, len(record.value or b""))
'''

EXAMPLES = {
    "properties": "client.properties",
    "env_file": ".env",
    "handler_timeout": DEFAULT_HANDLER_TIMEOUT_S,
    "commit_every": 1000,
    "rate_limit": 500,
    "partition_rate_limit": 100,
    "max_memory": "1GB",
    "max_records": 10_000_000,
    "memory_quota": "2GB",
    "cpu_quota": 1.5,
    "http": "127.0.0.1:9400",
}
"""For the settings that have no default."""

_HEADER = """\
# Settings for `kafkasup start`. A flag beats a KAFKASUP_* variable, which beats this file.
# Lines that are commented out show the default, where there is one.
# While brokers is not set, `kafkasup dev` runs an embedded cluster of its own.
"""

_CLIENT = """
# Settings of the Kafka client, librdkafka, under its own names or Java's.
# "${file:PATH}" or "${env:NAME}" keeps a secret out of this file.
[client]
# "security.protocol" = "SASL_SSL"
# "sasl.mechanism" = "SCRAM-SHA-512"
# "sasl.username" = "my-app"
# "sasl.password" = "${env:KAFKA_PASSWORD}"

# Further settings of the client that writes what handlers send.
[producer]
# "compression.type" = "lz4"
"""


def config_text() -> str:
    chosen = {"app": "app:app", "group": "my-app"}
    shown = chosen | EXAMPLES
    entries = (
        f"\n# {each.help}\n{'' if name in chosen else '# '}{name} = {json.dumps(shown.get(name, each.default))}\n"
        for name, each in DECLARED.items()
    )
    return _HEADER + "".join(entries) + _CLIENT
