"""JSON Schema, checked by the jsonschema package."""

import contextlib
import json
from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import groupby, product
from operator import getitem
from typing import Any
from urllib.parse import urljoin

import msgspec
import regex
from jsonschema import Draft7Validator, SchemaError, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7, specification_with

from kafkasup.shared.api.decoding import builder_of, has_pydantic
from kafkasup.shared.api.json_values import json_reader, to_json
from kafkasup.shared.schemas.schema import Format, Misfit, Read, Schema, Write

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
"""The one that msgspec and pydantic write."""
_from_json = json_reader()


class JsonFormat(Format):
    kind = "JSON"

    def __init__(self, kind: Any, schema: str | None) -> None:
        super().__init__(kind, schema)
        if schema is not None:
            try:
                draft: Any = validators.validator_for(given := json.loads(schema), Draft7Validator)
                draft.check_schema(given, format_checker=None)  # That would judge a pattern by Python's `re`.
            except (SchemaError, TypeError, ValueError) as error:
                raise ValueError(f"schema= is no JSON Schema: {getattr(error, 'message', error)}") from None

    def prepare_to_read(self) -> None:
        self._build = None if self._type is None else builder_of(self._type).from_json

    def _derived(self) -> Schema:
        if has_pydantic(self._type, set()):
            from pydantic import TypeAdapter

            schema = TypeAdapter(self._type).json_schema(mode="serialization")
        else:
            schema = msgspec.json.schema(self._type)
        if "$ref" in schema:  # Registries look for the type and the title at the top.
            schema = schema["$defs"][schema.pop("$ref").rpartition("/")[2]] | schema
        return Schema(self.kind, json.dumps({"$schema": _DRAFT} | schema))

    def _reader(self, schema: Schema) -> Read:
        errors_in, build = _checker(schema), self._build

        def read(body: bytes) -> Any:
            if error := next(errors_in(objects := _from_json(body)), None):
                raise _misfit(error)
            return objects if build is None else build(body)  # From the text, so that a Decimal keeps its digits.

        return read

    def _writer(self, schema: Schema) -> Write:
        errors_in = _checker(schema)

        def write(value: Any) -> bytes:
            if errors := list(errors_in(_from_json(body := to_json(value)))):
                body = _respelled(value, body, errors)
                if error := next(errors_in(_from_json(body)), None):
                    raise _misfit(error)
            return body

        return write


def _misfit(error: ValidationError) -> Misfit:
    """Its message and its path in the value both quote the value."""
    place = "/".join(map(str, error.absolute_schema_path))
    why = error.message if error.validator == "required" else f"it asks for {error.validator_value!r:.100}"
    return Misfit(f"The value breaks the schema's rule {place}: {why}.")


def _respelled(value: Any, body: bytes, errors: list[ValidationError]) -> bytes:
    """A type has None for a field that a record left out, and writes as text a Decimal that it read as a number."""
    exact: Any = [json.loads(body, parse_float=Decimal)]
    given: Any = [msgspec.to_builtins(value, builtin_types=[Decimal], str_keys=True, enc_hook=_dumped)]

    def changes(error: ValidationError) -> list[tuple[Any, Any, Any]]:
        """Each is an object or an array, a place in it, and what to put there. None takes the field out."""
        if error.context:  # Of anyOf or oneOf. It takes the first branch that changes can make fit.
            for _, branch in groupby(error.context, lambda each: each.relative_schema_path[0]):
                if all(found := list(map(changes, branch))):
                    return [change for each in found for change in each]
        *path, last = 0, *error.absolute_path
        holder = reduce(getitem, path, exact)
        if error.instance is None:
            return [(holder, last, None)] if isinstance(last, str) and last in error.absolute_schema_path else []
        if error.validator == "additionalProperties":
            declared = error.schema.get("properties", ())  # type: ignore[union-attr]
            return [(holder[last], key, None) for key, it in holder[last].items() if it is None and key not in declared]
        with contextlib.suppress(LookupError, TypeError):  # A model's serializer may give JSON another shape.
            if isinstance(number := reduce(getitem, path, given)[last], Decimal) and number.is_finite():
                return [(holder, last, number)]
        return []

    for holder, place, new in [change for error in errors for change in changes(error)]:
        holder[place] = new
        if new is None:
            del holder[place]
    return msgspec.json.Encoder(decimal_format="number").encode(exact[0])


def _dumped(part: Any) -> Any:
    if (serializer := getattr(part, "__pydantic_serializer__", None)) is None:
        return json.loads(to_json(part))
    return serializer.to_python(part, by_alias=True, warnings=False)


def _checker(schema: Schema) -> Callable[[Any], Iterator[ValidationError]]:
    """A `$ref` is looked for among the schema's references alone, and never fetched."""
    root = json.loads(schema.text)
    draft = validators.validator_for(root, Draft7Validator)
    dialect = specification_with(draft.META_SCHEMA["$schema"], DRAFT7)

    def resources(parent: Schema, place: str) -> Iterator[tuple[str, Any]]:
        """A reference is named as its `$ref` spells it, which may be relative to the parent's place or `$id`."""
        resource = dialect.create_resource(_undeclared(json.loads(parent.text)))
        yield place, resource
        for name, each in parent.references:
            for base in {"", place, urljoin(place, resource.id() or "")}:
                yield from resources(each, urljoin(base, name))

    registry: Registry[Any] = Registry().with_resources(resources(schema, "")).crawl()
    validator = validators.extend(draft, _KEYWORDS)(_undeclared(root), registry=registry)  # type: ignore[no-untyped-call]

    def errors_in(objects: Any) -> Iterator[ValidationError]:
        try:
            yield from validator.iter_errors(objects)
        except Unresolvable as missing:
            raise ValueError(f"The schema refers to {missing.ref}, which is not among its references.") from None

    return errors_in


def _undeclared(schema: Any) -> Any:
    """Wherever it meets `$schema`, the library goes back to its own validator."""
    return {name: it for name, it in schema.items() if name != "$schema"} if isinstance(schema, dict) else schema


def _multiple_of(validator: Any, step: float, value: Any, _: object) -> Iterator[ValidationError]:
    """The library divides floats, and so finds that 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError("It is no multiple.")


def _pattern(validator: Any, pattern: str, value: Any, _: object) -> Iterator[ValidationError]:
    r"""The library uses `re`, which lacks \p{L} and more that JavaScript and Java have."""
    if isinstance(value, str) and not regex.search(pattern, value):
        yield ValidationError("It does not match.")


def _pattern_properties(validator: Any, patterns: Any, value: Any, _: object) -> Iterator[ValidationError]:
    for pattern, key in product(patterns, value if isinstance(value, dict) else ()):
        if regex.search(pattern, key):
            yield from validator.descend(value[key], patterns[pattern], path=key, schema_path=pattern)


def _additional_properties(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {key: each for key, each in value.items() if not any(regex.search(it, key) for it in patterns)}
        schema = {"properties": schema.get("properties", {})}
    return Draft7Validator.VALIDATORS["additionalProperties"](validator, rule, value, schema)


_KEYWORDS = {
    "multipleOf": _multiple_of,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
}
