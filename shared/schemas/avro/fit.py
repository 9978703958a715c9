"""Checks a value against a schema, and gives it in the form that fastavro writes with no guess.

Left to itself it drops unknown fields, cuts 1.5 to 1 for a long, takes a naive datetime as local time, and picks
the first of two records that look alike.
"""

import contextlib
from collections.abc import Callable, Mapping, Set
from enum import Enum
from functools import partial
from typing import Any

from kafkasup.shared.api.json_values import without_numpy
from kafkasup.shared.schemas.avro.logical import Wrong
from kafkasup.shared.schemas.avro.objects import fields_of
from kafkasup.shared.schemas.avro.parsed import Parsed
from kafkasup.shared.schemas.avro.scalars import Fit, scalar, wrong_type
from kafkasup.shared.schemas.schema import Misfit

_LATER = {"map": 1, "double": 2, "float": 3, "string": 4}
"""These also take values that another branch of a union would hold more exactly."""


def fitter(schema: Parsed, *, from_json: bool = False) -> Callable[[Any], Any]:
    """What it gives raises Misfit."""
    records: dict[str, Fit] = {}

    def fitter_of(node: Any) -> Fit:
        match (resolved := schema.resolved(node))["type"]:
            case "union":
                return _union(schema, node, fitter_of)
            case "array":
                return _array(fitter_of(node["items"]))
            case "map":
                return _map(fitter_of(node["values"]))
            case "record" | "error":
                if (name := resolved["name"]) not in records:
                    fields: dict[str, Fit] = {}  # Filled afterwards, because a field may be of this type.
                    records[name] = _record(name, fields, defaults_of(schema, resolved["fields"]))
                    fields |= {each["name"]: fitter_of(each["type"]) for each in resolved["fields"]}
                return records[name]
        return scalar(resolved, from_json=from_json)

    fit = fitter_of(schema.root)

    def fit_whole(value: Any) -> Any:
        try:
            return fit(value)
        except Wrong as wrong:
            text = f"{'Field ' + '.'.join(wrong.path) if wrong.path else 'The value'} {wrong}."
        raise Misfit(text)

    return fit_whole


def defaults_of(schema: Parsed, fields: list[Any]) -> dict[str, Any]:
    """The schema has them as JSON, and these are as fastavro writes them. One that does not fit is left out."""
    defaults = {}
    for each in fields:
        with contextlib.suppress(Wrong, AttributeError, KeyError, StopIteration, TypeError, ValueError):
            defaults[each["name"]] = _default(schema, each["type"], each["default"])
    return defaults


def _default(schema: Parsed, node: Any, default: Any) -> Any:
    match (resolved := schema.resolved(node))["type"]:
        case "union":
            branch = next(it for it in node if (schema.kind(it) == "null") == (default is None))
            return schema.name(branch), _default(schema, branch, default)
        case "array":
            return _array(partial(_default, schema, node["items"]))(default)
        case "map":
            return _map(partial(_default, schema, node["values"]))(default)
        case "record" | "error":
            given = {it["name"]: it.get("default") for it in resolved["fields"]} | default
            return {it["name"]: _default(schema, it["type"], given[it["name"]]) for it in resolved["fields"]}
        case "bytes" | "fixed":
            default = default.encode("latin-1")
        case "float" | "double":
            default = float(default)  # NaN is spelled as text.
    return scalar(resolved)(default)


def _array(item: Fit) -> Fit:
    def fit(value: Any) -> Any:
        if not isinstance(value := without_numpy(value), list | tuple | Set):
            raise wrong_type(value, "an array")
        return [item(each) for each in value]

    return fit


def _map(item: Fit) -> Fit:
    key = scalar({"type": "string"})

    def fit(value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise wrong_type(value, "a map")
        return {key(name): item(each) for name, each in value.items()}

    return fit


def _record(record_name: str, fits: dict[str, Fit], defaults: dict[str, Any]) -> Fit:
    def fit(value: Any) -> Any:
        if (given := fields_of(value)) is None:
            raise wrong_type(value, f"record {record_name}")
        fitted = dict(defaults)
        for name, each in given.items():
            if name not in fits:
                shown = name if isinstance(name, str) and name.isidentifier() else "?"
                raise Wrong("is not in the schema. Register a version that has it, or leave it out", shown)
            try:
                fitted[name] = fits[name](each)
            except Wrong as wrong:
                wrong.path.insert(0, name)
                raise
        if len(fitted) < len(fits):
            raise Wrong("is missing, and has no default", next(name for name in fits if name not in fitted))
        return fitted

    return fit


def _union(schema: Parsed, node: list[Any], fitter_of: Callable[[Any], Fit]) -> Fit:
    ordered = sorted(node, key=lambda each: _LATER.get(schema.kind(each), 0))
    branches = {schema.name(each): fitter_of(each) for each in ordered}
    is_nullable = branches.pop("null", None) is not None
    sizes = {name: len(schema.named[name]["fields"]) for name in branches if "fields" in schema.named.get(name, ())}
    by_class = {name.rpartition(".")[2]: name for name in branches if name in schema.named}
    if len(by_class) < sum(name in schema.named for name in branches):
        by_class = {}  # Two differ only in their namespace.

    def fit(value: Any) -> Any:
        if value is None and is_nullable:
            return "null", None
        if len(branches) == 1:
            return next((name, branch(value)) for name, branch in branches.items())
        if type(value) is tuple and len(value) == 2 and isinstance(value[0], str) and value[0] in sizes:
            return value[0], branches[value[0]](value[1])
        given = fields_of(value) if sizes else None
        class_name = type(value).__name__ if isinstance(value, Enum) else getattr(given, "class_name", "")
        if (named := by_class.get(class_name)) is not None:
            return named, branches[named](value)
        fitting = []
        for name, branch in branches.items():
            try:
                fitting.append((name, branch(value)))
            except Wrong:
                continue
        if not fitting:
            raise Wrong(f"fits none of {', '.join(map(schema.name, node))}")
        alike = [each for each in fitting if each[0] in sizes]
        alike = [each for each in alike if sizes[each[0]] == len(given or ())] or alike
        if len(alike) > 1:
            names = " and ".join(name for name, _ in alike)
            raise Wrong(f"fits {names} alike. Give it as a class of that name, or as (NAME, value)")
        return (alike or fitting)[0]

    return fit
