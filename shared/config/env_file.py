"""Reads a .env file, in the syntax of python-dotenv."""

import io
from collections.abc import Mapping
from pathlib import Path

from kafkasup.shared.errors import Misconfigured


def read_env_file(path: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Its variables, apart from those that `environ` has. Raises Misconfigured."""
    from dotenv.main import resolve_variables
    from dotenv.parser import parse_stream

    try:
        entries = list(parse_stream(io.StringIO(path.read_text(encoding="utf-8-sig"))))
    except (OSError, ValueError) as error:
        raise Misconfigured(f"Cannot read {path} as a .env file in UTF-8: {error}") from None
    for each in entries:
        # The library would pass over such a line, and its setting with it.
        text, name = each.original.string, each.key or ""
        if each.error or "\0" in text or "=" in name or (name.startswith("KAFKASUP_") and each.value is None):
            line = each.original.line + text[: len(text) - len(text.lstrip())].count("\n")
            raise Misconfigured(f"Line {line} of {path} is not of the form NAME=VALUE. Mend it, or put # before it.")
    values = resolve_variables(((each.key, each.value) for each in entries if each.key), override=False)
    return {name: text for name, text in values.items() if text is not None and name not in environ}
