"""JSON Schema, checked by the jsonschema package."""

import json
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any

import msgspec
from jsonschema import Draft7Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7, specification_with

from kafkasup.shared.api.decoding import builder_of, has_pydantic
from kafkasup.shared.api.json_values import to_json
from kafkasup.shared.schemas.schema import Format, Misfit, Read, Schema, Write

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
"""The one that msgspec and pydantic write."""


class JsonFormat(Format):
    kind = "JSON"

    def __init__(self, kind: Any, schema: str | None) -> None:
        super().__init__()
        self._type, self._given = kind, schema
        self._build: Read | None = None
        if schema is not None:
            try:
                validators.validator_for(given := json.loads(schema), Draft7Validator).check_schema(given)
            except (SchemaError, TypeError, ValueError) as error:
                raise ValueError(f"schema= is no JSON Schema: {getattr(error, 'message', error)}") from None

    def prepare_to_read(self) -> None:
        if self._type is not None:
            self._build = builder_of(self._type).from_json

    def own_schema(self) -> Schema:
        return self._own

    @cached_property
    def _own(self) -> Schema:
        if self._given is None and self._type is None:
            raise TypeError(
                "A dict does not say what its schema is. Register one, or give JsonSchema a type or schema=."
            )
        return Schema(self.kind, self._given or json.dumps(_derived(self._type)))

    def _reader(self, schema: Schema) -> Read:
        check, build = _checker(schema), self._build

        def read(body: bytes) -> Any:
            check(objects := msgspec.json.decode(body))
            return objects if build is None else build(body)  # From the text, so that a Decimal keeps its digits.

        return read

    def _writer(self, schema: Schema) -> Write:
        check = _checker(schema)

        def write(value: Any) -> bytes:
            check(msgspec.json.decode(body := to_json(value)))
            return body

        return write


format_of = JsonFormat


def _derived(kind: Any) -> dict[str, Any]:
    if has_pydantic(kind, set()):
        from pydantic import TypeAdapter

        schema = TypeAdapter(kind).json_schema(mode="serialization")
    else:
        schema = msgspec.json.schema(kind)
    if "$ref" in schema:  # Registries look for the type and the title at the top.
        schema = schema["$defs"][schema.pop("$ref").rpartition("/")[2]] | schema
    return {"$schema": _DRAFT} | schema


def _checker(schema: Schema) -> Callable[[Any], None]:
    """A `$ref` is looked for among the schema's references alone, and never fetched."""
    root = json.loads(schema.text)
    draft = validators.validator_for(root, Draft7Validator)
    dialect = specification_with(draft.META_SCHEMA["$schema"], DRAFT7)
    others = [
        (name, dialect.create_resource(_undeclared(json.loads(it)))) for name, it in schema.all_references().items()
    ]
    registry: Registry[Any] = Registry().with_resources(others).crawl()
    exact = validators.extend(draft, {"multipleOf": _multiple_of})  # type: ignore[no-untyped-call]
    validator = exact(_undeclared(root), registry=registry)

    def check(objects: Any) -> None:
        try:
            error = next(validator.iter_errors(objects), None)
        except Unresolvable as missing:
            raise ValueError(f"The schema refers to {missing.ref}, which is not among its references.") from None
        if error is not None:
            # Its message and its path in the value both quote the value.
            place = "/".join(map(str, error.absolute_schema_path))
            why = error.message if error.validator == "required" else f"it asks for {error.validator_value!r:.100}"
            raise Misfit(f"The value breaks the schema's rule {place}: {why}.")

    return check


def _undeclared(schema: Any) -> Any:
    """Wherever it meets `$schema`, the library goes back to its own validator."""
    return {name: it for name, it in schema.items() if name != "$schema"} if isinstance(schema, dict) else schema


def _multiple_of(validator: Any, step: float, value: Any, _: object) -> Iterator[ValidationError]:
    """The library divides floats, and so finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("It is no multiple.")
