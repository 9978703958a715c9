"""A record as a person reads it, for `tail` and `dev`. What a registry's serializer wrote is shown as JSON."""

import json
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from kafkasup.shared.api.codec import RegistryError
from kafkasup.shared.api.record import Record
from kafkasup.shared.errors import Misconfigured
from kafkasup.shared.logs import printable, text_of
from kafkasup.shared.schemas.framing import NoSchema, unframed

if TYPE_CHECKING:
    from kafkasup.shared.schemas.as_json import JsonView

_DEEPEST = 200
"""Well within what `json` can write, and what `send --json` can read back."""


class Display:
    def __init__(self, registry: Mapping[str, str], most_chars: int = sys.maxsize) -> None:
        self._registry = registry if registry.get("url") else None
        self._view: JsonView | None = None
        self._most_chars = most_chars
        self._warned: set[str] = set()

    def line(self, record: Record, head: str) -> str:
        """It has no control character."""
        words = [head]
        if record.key is not None:
            words.append(f"key={self._text(record, is_key=True)}")
        if record.headers:
            pairs = (name if value is None else f"{name}={text_of(value)}" for name, value in record.headers)
            words.append(f"[{self._cut(', '.join(pairs))}]")
        words.append("(no value)" if record.value is None else self._text(record, is_key=False))
        return printable("  ".join(words))

    def decoded(self, record: Record, *, is_key: bool) -> list[Any]:
        """The key or the value as JSON's types, alone in a list. That is empty unless the registry has its schema."""
        if self._registry is None or (data := record.key if is_key else record.value) is None:
            return []
        try:
            schema_id, body = unframed(record, data, is_key)
            if self._view is None:
                from kafkasup.shared.schemas.as_json import JsonView

                self._view = JsonView(self._registry)
            if _depth(value := self._view.read(schema_id, body, _subject_of(record, is_key))) > _DEEPEST:
                raise RecursionError
            return [value]
        except RecursionError:
            self._warn(f"That holds for those that are nested more than {_DEEPEST} levels deep.")
        except NoSchema:
            pass
        except ValueError as error:
            self._warn(str(error))
        except ImportError as error:
            self._warn(f"That needs {error.name}: pip install 'kafkasup[avro,protobuf,json-schema]'")
        except (Misconfigured, RegistryError) as error:
            self._registry = None  # Or each record would wait for it.
            self._warn(str(error))
        return []

    def _text(self, record: Record, *, is_key: bool) -> str:
        if decoded := self.decoded(record, is_key=is_key):
            return self._cut(json.dumps(decoded[0], ensure_ascii=False))
        return self._cut(text_of(record.key if is_key else record.value) or "")

    def _cut(self, text: str) -> str:
        more = len(text) - self._most_chars
        return text if more <= 0 else f"{text[: self._most_chars]}... ({more:,} more characters)"

    def _warn(self, why: str) -> None:
        if why not in self._warned:
            self._warned.add(why)
            print(f"kafkasup: Records in a registry's format are shown as bytes. {printable(why)}", file=sys.stderr)


def _subject_of(record: Record, is_key: bool) -> str:
    """A dead letter has the schema of the topic that it comes from."""
    topic = text_of(dict(record.headers).get("kafka_dlt-original-topic")) or record.topic
    return f"{topic}-{'key' if is_key else 'value'}"


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while containers := [each for each in level if isinstance(each, dict | list | tuple)]:
        level = [inner for each in containers for inner in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth
