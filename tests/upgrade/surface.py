"""Prints, as JSON, what the kafkasup that Python finds offers with no broker: its API, commands and settings.

Each offer is one sentence, so a later release keeps the promises of an earlier one if it prints a superset.
"""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import os
import pkgutil
import re
import runpy
import sys
from inspect import Parameter
from pathlib import Path
from unittest import mock

import kafkasup

FIRST_SETTINGS = {
    "app": ["shop:app"],
    "brokers": ["one:9092,two:9092"],
    "group": ["shop"],
    "properties": ["client.properties"],
    "topics": ["orders", "^clicks-"],
    "procs": [2, "auto", "1:4"],
    "threads": [8, "auto"],
    "scheme": [1, 2],
    "fetchers": [2],
    "order": ["key", "partition", "none"],
    "attempts": [5],
    "on_failure": ["dead-letter", "retry", "skip"],
    "dead_letter_topic": ["{topic}.dead"],
    "handler_timeout": [60],
    "retry_backoff": [0.5],
    "retry_backoff_max": [10],
    "drain_timeout": [0, 20],
    "reload_timeout": [90],
    "commit_interval": [0.5],
    "commit_every": [100],
    "commit_mode": ["interval", "batch", "partition", "record"],
    "rate_limit": [100],
    "partition_rate_limit": [10],
    "buffer_bytes": ["64MB"],
    "buffer_records": [5000],
    "max_memory": ["1GB"],
    "max_records": [1_000_000],
    "memory_quota": ["2GB"],
    "cpu_quota": [0.5],
    "cpus": ["0"],
    "pin": [True, False],
    "run_dir": ["run"],
    "http": ["127.0.0.1:9100"],
    "log_format": ["text", "json"],
    "log_level": ["debug", "info", "warning", "error"],
}
"""The first release's settings, each with values that it takes."""
SETTINGS = FIRST_SETTINGS | {
    "scheme": [1, 2, "pool", "consumer-per-thread"],
    **{name: [True, False] for name in ("exactly_once", "preload", "share_work", "tracing")},
}
"""Those of the last release."""
_EXIT_MISCONFIGURED = 78
_NONSENSE = "^(,\t:"


def _public():
    """Each public name, and what it stands for."""
    inner = [each.name for each in pkgutil.iter_modules(kafkasup.__path__) if not (each.ispkg or each.name[0] == "_")]
    for module in [kafkasup, *(importlib.import_module(f"kafkasup.{name}") for name in inner)]:
        for name in module.__all__:
            yield (path := f"{module.__name__}.{name}"), (thing := getattr(module, name))
            if inspect.isclass(thing):
                fields = [each.name for each in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
                for member in {*dir(thing), *fields}:
                    if not member.startswith("_"):
                        yield f"{path}.{member}", getattr(thing, member, None)


def _parameters(thing):
    with contextlib.suppress(TypeError, ValueError):  # It cannot be called, or is built in.
        return list(inspect.signature(thing).parameters.values())
    return []


def api():
    for path, thing in _public():
        yield f"{path} exists"
        for position, each in enumerate(_parameters(thing)):
            if each.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD):
                yield f"{path} takes {each.name} at position {position}"
            if each.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY):
                yield f"{path} takes {each.name} by name"
            if each.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                yield f"{path} takes {each.kind.description} arguments"


def demands():
    """For each public name, what its user must supply: arguments with no default, and abstract methods."""
    variadic = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
    return {
        path: [each.name for each in _parameters(thing) if each.default is each.empty and each.kind not in variadic]
        + sorted(getattr(thing, "__abstractmethods__", ()))
        for path, thing in _public()
    }


def _run(*arguments, **variables):
    """The command's exit code and output. In this process, because hundreds of new ones would take minutes."""
    printed = io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["kafkasup", *arguments]),
        mock.patch.dict(os.environ, variables),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(printed),
    ):
        try:
            runpy.run_module("kafkasup", run_name="__main__")
        except SystemExit as ending:
            return ending.code, printed.getvalue()
    return 0, printed.getvalue()


def commands(*words):
    name, text = " ".join(("kafkasup", *words)), _run(*words, "--help")[1]
    yield f"{name} exists"
    usage = text.partition("[OPTIONS]")[2].partition("\n\n")[0]
    if usage.strip():
        yield f"{name} takes arguments"
    for flags in re.findall(r"^  (-\S+(?:(?:,| /) -\S+)*)", text, re.MULTILINE):
        yield from (f"{name} takes {flag}" for flag in re.findall(r"-[\w-]+", flags))
    for command in re.findall(r"^  (\w[\w-]*)", text.partition("\nCommands:\n")[2], re.MULTILINE):
        yield from commands(*words, command)


def settings():
    """`status` checks the settings, and then finds no supervisor. A setting that refuses nonsense is being read."""

    def is_refused(toml="", **variables):
        Path("kafkasup.toml").write_text(toml)
        return _run("status", **variables)[0] == _EXIT_MISCONFIGURED

    Path("client.properties").touch()
    for name, values in SETTINGS.items():
        variable = f"KAFKASUP_{name.upper()}"
        for value in values:
            if not is_refused(line := f"{name} = {json.dumps(value)}"):
                yield f"kafkasup.toml takes {line}"
            if not is_refused(**{variable: (text := json.dumps(value).strip('"'))}):
                yield f"{variable} takes {text}"
        if not is_refused(f"[sets.some]\n{name} = {json.dumps(values[0])}"):
            yield f"a set takes {name}"
        if is_refused(**{variable: _NONSENSE}):
            yield f"{variable} is read"
    if is_refused(KAFKASUP_CONFIG="missing.toml"):
        yield "KAFKASUP_CONFIG is read"


if __name__ == "__main__":
    offers = {part.__name__: sorted(set(part())) for part in (api, commands, settings)}
    files = [each.__file__ for name, each in sys.modules.items() if name.startswith("kafkasup.")]
    print(json.dumps({"offers": offers, "demands": demands(), "files": files}))
