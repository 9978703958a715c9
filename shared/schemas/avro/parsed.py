"""An Avro schema with its names resolved. Like Java, it refuses none for a bad default or logical type."""

import json
from typing import Any

from fastavro import parse_schema

from kafkasup.shared.schemas.schema import Schema

WHOLE = "KafkasupWhole"
"""A record whose one field, of the same name, is the value. So the value is in a field like any other."""
RECORDS = "record", "error"


class Parsed:
    def __init__(self, schema: Schema) -> None:
        """Raises ValueError."""
        self.named: dict[str, Any] = {}
        try:
            # One at a time, because two references may both spell out a third type. The last is the schema itself.
            for text in (*schema.all_references().values(), schema.text):
                field = {"name": WHOLE, "type": json.loads(text, object_hook=_without_logical_type)}
                whole = {"type": "record", "name": WHOLE, "fields": [field]}
                parsed: Any = parse_schema(whole, self.named, _ignore_default_error=True)
        except Exception as error:
            raise ValueError(f"The schema is no valid Avro. {type(error).__name__}: {error!s:.200}") from None
        self.root = parsed["fields"][0]["type"]

    def resolved(self, node: Any) -> dict[str, Any]:
        """As an object, however it is spelled."""
        if isinstance(node, list):
            return {"type": "union", "name": " or ".join(map(self.name, node))}
        return self.named.get(node, {"type": node}) if isinstance(node, str) else node  # type: ignore[no-any-return]

    def kind(self, node: Any) -> str:
        return str(self.resolved(node)["type"])

    def name(self, node: Any) -> str:
        """A named type's full name, those of a union's branches, and for others their kind."""
        return str(self.resolved(node).get("name") or self.kind(node))


def short(name: str) -> str:
    """Without its namespace."""
    return name.rpartition(".")[2]


def _without_logical_type(node: dict[str, Any]) -> dict[str, Any]:
    """Under another name, fastavro passes over one that is invalid."""
    if "type" in node and "logicalType" in node:
        node["logical"] = node.pop("logicalType")
    return node
