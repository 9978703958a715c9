"""Has the client itself judge its settings, before any work."""

import ctypes
import logging
import os
import re
import tempfile

from confluent_kafka import Consumer, KafkaException, cimpl

from kafkasup.shared.client_settings import consumer_config
from kafkasup.shared.errors import Misconfigured, nearest
from kafkasup.shared.settings import DECLARED, Settings


def check_with_client(settings: Settings) -> None:
    """Raises Misconfigured. Connects to nothing."""
    config = {**consumer_config(settings), "bootstrap.servers": "", "logger": logging.getLogger("kafka")}
    try:
        Consumer({**config, "log_level": 0}).close()
    except (KafkaException, TypeError, ValueError) as error:
        cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
        if unknown := re.match(r'No such configuration property: "(.*)"', cause):
            raise Misconfigured(f"Client setting {unknown[1]} does not exist.{_hint(unknown[1])}") from None
        raise Misconfigured(f"The client refuses its settings: {cause}") from None


def _hint(name: str) -> str:
    if (ours := name.replace(".", "_").replace("-", "_")) in DECLARED:
        return f" {ours} is a setting of kafkasup itself."
    # The client has no Python call that lists its settings, but its library prints a table of them.
    library, libc = ctypes.CDLL(cimpl.__file__), ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    with tempfile.TemporaryFile("w+") as table:
        stream = ctypes.c_void_p(libc.fdopen(os.dup(table.fileno()), b"w"))
        library.rd_kafka_conf_properties_show(stream)
        libc.fclose(stream)
        table.seek(0)
        return nearest(name, re.findall(r"^([a-z][\w.]+) +\|", table.read(), re.MULTILINE))
