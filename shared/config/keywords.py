"""Settings that are given as keywords in Python, as to `app.run` or a `Producer`. They rank as flags do."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from kafkasup.shared.config.settings import DECLARED, Settings
from kafkasup.shared.config.sources import PRODUCER_PREFIX, load_settings
from kafkasup.shared.errors import nearest

_TABLES = "client", "producer", "config"


def loader_of(caller: str, given: Mapping[str, Any], *, needs_group: bool = True) -> Callable[[], Settings]:
    """Raises TypeError. What it returns can be pickled."""
    flags = {name: _as_in_toml(value) for name, value in given.items() if value is not None}
    client, producer, config = (flags.pop(name, None) for name in _TABLES)
    for name in flags.keys() - DECLARED.keys():
        raise TypeError(f"{caller} has no setting {name!r}.{nearest(name, [*DECLARED, *_TABLES])}")
    pairs = [f"{name}={_as_text(value)}" for name, value in (client or {}).items()]
    own = {PRODUCER_PREFIX + name.upper().replace(".", "_"): _as_text(each) for name, each in (producer or {}).items()}
    return partial(
        load_settings, flags, pairs, config and Path(config), dict(os.environ) | own, needs_group=needs_group
    )


def _as_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _as_in_toml(value: object) -> Any:
    if isinstance(value, tuple | set | range):
        return list(value)
    return str(value) if isinstance(value, Path) else value
