"""An Avro schema as fastavro wants it. Like Java, it does not refuse one for a bad default or logical type."""

import json
from collections.abc import Callable
from typing import Any

from fastavro import parse_schema

from kafkasup.shared.schemas.schema import Schema

WHOLE = "KafkasupWhole"
"""A record whose one field, of the same name, is the value. fastavro would parse any other root again in each call."""


class Parsed:
    def __init__(self, schema: Schema) -> None:
        """Raises ValueError."""
        self.named: dict[str, Any] = {}
        try:
            # One at a time, because two references may both spell out a third type. The last is the schema itself.
            for text in (*schema.all_references().values(), schema.text):
                field = {"name": WHOLE, "type": json.loads(text, object_hook=_without_logical_type)}
                whole = {"type": "record", "name": WHOLE, "fields": [field]}
                self.whole: Any = parse_schema(whole, self.named, _ignore_default_error=True)
        except Exception as error:
            raise ValueError(f"The schema is no valid Avro. {type(error).__name__}: {error!s:.200}") from None
        self.root = self.whole["fields"][0]["type"]
        self.fields = [field for node in self.named.values() for field in node.get("fields", ())]

    def resolved(self, node: Any) -> dict[str, Any]:
        """As an object, however it is spelled."""
        if isinstance(node, list):
            return {"type": "union"}
        return self.named.get(node, {"type": node}) if isinstance(node, str) else node  # type: ignore[no-any-return]

    def kind(self, node: Any) -> str:
        return str(self.resolved(node)["type"])

    def name(self, node: Any) -> str:
        """A named type's full name, and for others their kind."""
        return str(self.resolved(node).get("name") or self.kind(node))

    def rewrite(self, change: Callable[[Any, str], Any]) -> None:
        """Replaces each use of a type, inner ones first. `change` gets it and the name of its field."""

        def changed(node: Any, field: str) -> Any:
            if isinstance(node, list):
                node = [changed(each, field) for each in node]
            elif part := {"array": "items", "map": "values"}.get(self.kind(node)):
                node = node | {part: changed(node[part], field)}
            return change(node, field)

        for each in self.fields:
            each["type"] = changed(each["type"], each["name"])


def _without_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    """`logical` converts them. fastavro would round a decimal, and fail a record for a time that Python cannot hold."""
    if "type" in node and node.get("logicalType", "duration") != "duration":
        node["logical"] = node.pop("logicalType")
    return node
