"""Has the client itself judge its settings, before any work."""

import ctypes
import os
import re
import tempfile
from collections.abc import Callable
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, cimpl

from kafkasup.shared.config.client_settings import consumer_config
from kafkasup.shared.config.java_logins import AWS_IAM, CONVERT_KEY_STORE, KERBEROS_BUILD
from kafkasup.shared.config.producer_settings import for_outputs, outputs_config
from kafkasup.shared.config.settings import DECLARED, Settings
from kafkasup.shared.errors import Misconfigured, nearest
from kafkasup.shared.logs import client_log

_REMEDIES = {
    "No provider for SASL mechanism GSSAPI": (
        "GSSAPI is Kerberos, and is what you get when sasl.mechanism is not set. "
        f"If you do want Kerberos, you need another build of the client. {KERBEROS_BUILD}"
    ),
    "Unsupported SASL mechanism: AWS_MSK_IAM": AWS_IAM,
    "Unsupported SASL mechanism": "Set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER.",
    "PKCS#12": f"Check ssl.keystore.location and ssl.keystore.password. Is it a JKS store? {CONVERT_KEY_STORE}",
    "is not supported for `group.protocol=consumer`": "Remove that setting, or remove group.protocol.",
}
"""By words of the client's error. The first that fits is given."""


def check_with_client(settings: Settings) -> None:
    """Raises Misconfigured. Connects to nothing."""
    _check(lambda config: Consumer(config).close(), consumer_config(settings), "Client setting", "its settings")
    if settings.producer or settings.exactly_once:
        config = outputs_config(for_outputs(settings), "check" if settings.exactly_once else "")
        _check(Producer, config, "Producer setting", "the settings for outputs")


def _check(make: Callable[[Any], object], config: dict[str, Any], kind: str, what: str) -> None:
    try:
        make(config | {"bootstrap.servers": "", "logger": client_log("kafka"), "log_level": 0})
    except (KafkaException, TypeError, ValueError) as error:
        cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
        if unknown := re.match(r'No such configuration property: "(.*)"', cause):
            hint = _hint(unknown[1]) or " Remove it."
            raise Misconfigured(f"{kind} {unknown[1]} does not exist.{hint}") from None
        remedy = next((text for sign, text in _REMEDIES.items() if sign in cause), "")
        cause = re.sub(r"^Failed to create \w+: ", "", cause).rstrip(".\n")
        raise Misconfigured(f"The Kafka client refuses {what}: {cause}. {remedy}".rstrip()) from None


def _hint(name: str) -> str:
    if (ours := name.replace(".", "_").replace("-", "_")) in DECLARED:
        return f" {ours} is a setting of kafkasup itself: pass {DECLARED[ours].flag}, or put it above [client]."
    # The client has no Python call that lists its settings, but its library prints a table of them.
    library, libc = ctypes.CDLL(cimpl.__file__), ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    with tempfile.TemporaryFile("w+") as table:
        stream = ctypes.c_void_p(libc.fdopen(os.dup(table.fileno()), b"w"))
        library.rd_kafka_conf_properties_show(stream)
        libc.fclose(stream)
        table.seek(0)
        return nearest(name, re.findall(r"^([a-z][\w.]+) +\|", table.read(), re.MULTILINE))
