"""Takes a record's text out of what a decoder or an encoder raises, because that goes to the log.

Any message may quote its input, so one is kept only if it is known not to.
"""

import dis
import gzip
import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

_MOST_COMPLAINTS = 5
_LEFT_OUT = "Its message is left out, because it may quote the record"
_QUOTING = re.compile(r"(Invalid (?:enum )?value|Object contains unknown field) .*", re.DOTALL)
"""Those of msgspec's messages."""
_PLACE = re.compile(r" - at (`key` in )?`\$[^`]*`$")
_OF_THE_MODEL = {
    *("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places", "whole_digits", "pattern", "expected"),
    *("min_length", "max_length", "actual_length", "field_type", "class", "class_name", "discriminator"),
}
"""What pydantic may put in a message, and does not take from the input."""


class Redacted(ValueError):
    """Stands in for another error, under its name. That one is its hidden context, which tells whose fault it is."""


def redacted(error: Exception, validator: Any = None) -> Exception:
    """The error, or a stand-in for it. `validator` is what pydantic checked the input with, if it did."""
    if isinstance(error, Redacted) or _is_ours(error):
        return error
    stand_in = _named_like(type(error))(_text_of(error, validator))  # type: ignore[arg-type]
    stand_in.__context__, stand_in.__suppress_context__ = error, True
    return stand_in.with_traceback(error.__traceback__)


@lru_cache
def _named_like(kind: type) -> type[Redacted]:
    return type(kind.__name__, (Redacted,), {"__module__": kind.__module__, "__qualname__": kind.__qualname__})


def _is_ours(error: BaseException) -> bool:
    """Raised by a statement of kafkasup's, and not by a function in C that it called."""
    if (last := _last_step(error)) is None:
        return False
    is_statement = last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    return is_statement and str(last.tb_frame.f_globals.get("__name__")).startswith("kafkasup.")


def _last_step(error: BaseException) -> Any:
    step = error.__traceback__
    while step is not None and step.tb_next is not None:
        step = step.tb_next
    return step


def _text_of(error: BaseException, validator: Any) -> str:
    if isinstance(error, msgspec.ValidationError):
        place = found[0] if (found := _PLACE.search(str(error))) else ""
        if error.__cause__ is not None:  # It repeats what a __post_init__ raised.
            return _text_of(error.__cause__, None) + place
        return _QUOTING.sub(r"\1", str(error).removesuffix(place)) + place
    if type(error).__name__ == "ValidationError" and type(error).__module__.startswith("pydantic"):
        return _of_pydantic(error, validator)
    if isinstance(error, UnicodeDecodeError | UnicodeEncodeError):
        return f"It is no valid {error.encoding} at position {error.start}: {error.reason}"
    if isinstance(error, msgspec.DecodeError | json.JSONDecodeError | RecursionError):
        return str(error)
    if isinstance(error, OSError) and not isinstance(error, gzip.BadGzipFile):  # It is about a service or a file.
        return str(error)
    # A message that stands in the source, letter for letter, has nothing filled in.
    written = last.tb_frame.f_code.co_consts if (last := _last_step(error)) is not None else ()
    return str(error) if str(error) in ("", *written) else _LEFT_OUT


def _of_pydantic(error: Any, validator: Any) -> str:
    """A place in the input is made of fields' names, positions, and the keys of dicts. Those keys are the record's."""
    found, said = error.errors(include_input=False, include_url=False), []
    schema = getattr(validator, "core_schema", None) or getattr(validator, "__pydantic_core_schema__", None)
    declared = set(_words(schema))
    for each in found[:_MOST_COMPLAINTS]:
        place = ".".join(str(part) if isinstance(part, int) or part in declared else "*" for part in each["loc"])
        said.append(f"{place or 'it'}: {_complaint(each)}")
    more = f", and {len(found) - len(said)} more" if found[len(said) :] else ""
    return f"It is no valid {error.title}. {'; '.join(said)}{more}."


def _complaint(found: dict[str, Any]) -> str:
    from pydantic_core.core_schema import ErrorType

    filled_in = found.get("ctx", {})
    if isinstance(raised := filled_in.get("error"), BaseException):  # By a validator of the app's.
        return f"{type(raised).__name__}: {_text_of(raised, None)}"
    is_plain = found["type"] in ErrorType.__args__ and filled_in.keys() <= _OF_THE_MODEL  # type: ignore[attr-defined]
    return str(found["msg" if is_plain else "type"])


def _words(schema: Any) -> Iterator[str]:
    if isinstance(schema, str):
        yield schema
    elif isinstance(schema, dict | list | tuple):
        for each in schema.items() if isinstance(schema, dict) else schema:
            yield from _words(each)
