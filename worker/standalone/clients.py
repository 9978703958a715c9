"""What the producers and the reader share: their settings, and a client that is left alone after a fork."""

import ctypes
import logging
from dataclasses import replace
from typing import Any

from kafkasup.shared.api.codec import Codec
from kafkasup.shared.config.keywords import loader_of
from kafkasup.shared.config.settings import Settings
from kafkasup.shared.errors import Misconfigured

SILENT = logging.Logger("kafkasup.client", logging.CRITICAL + 1)
"""Errors reach the caller. A client's log lines would pile up between two calls."""


def settings_of(caller: str, keywords: dict[str, Any]) -> Settings:
    """Raises TypeError or Misconfigured. Formats then use the registry that these name."""
    settings = replace(loader_of(caller, keywords, needs_group=False)(), is_for_command=True)
    if (url := settings.registry.get("url")) and not Codec._is_under_test:
        if not (in_use := (Codec._registry or {}).get("url")):
            Codec._registry = settings.registry
        elif url != in_use:
            raise Misconfigured(
                f"{caller} names another schema.registry.url than this process uses already. A process has one "
                "registry, whose ids would mean other schemas to the readers of a second. Use a process for each."
            )
    return settings


def abandon(client: object) -> None:
    """In a forked process, which lacks its threads. To free it would wait for those for ever."""
    if client is not None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(client))
