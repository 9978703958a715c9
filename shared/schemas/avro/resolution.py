"""Avro's rules for which type of a reader's schema takes a value that was written as another."""

from typing import Any

from kafkasup.shared.schemas.avro.parsed import Parsed, short

_PROMOTIONS = {
    "int": ("long", "float", "double"),
    "long": ("float", "double"),
    "float": ("double",),
    "string": ("bytes",),
    "bytes": ("string",),
}
PARTS = {"array": "items", "map": "values"}


def counterpart(written: Parsed, node: Any, wanted: Parsed, target: Any) -> dict[str, Any] | None:
    """`target`, or the branch of it that suits `node` best. `node` is no union."""
    ours = written.resolved(node)

    def takes(theirs: dict[str, Any]) -> bool:
        if ours["type"] != theirs["type"]:
            return theirs["type"] in _PROMOTIONS.get(ours["type"], ())
        if part := PARTS.get(ours["type"]):  # What a union holds shows only in a record.
            is_union = isinstance(ours[part], list) or isinstance(theirs[part], list)
            return is_union or counterpart(written, ours[part], wanted, theirs[part]) is not None
        if ours["type"] not in ("record", "error", "enum", "fixed"):
            return True
        names = {short(theirs["name"]), *theirs.get("aliases", ())}
        return ours.get("size") == theirs.get("size") and bool(names & {ours["name"], short(ours["name"])})

    def distance(theirs: dict[str, Any]) -> tuple[bool, ...]:
        space = str(theirs.get("name")).rpartition(".")[0]
        aliases = [f"{space}.{it}" if space and "." not in it else it for it in theirs.get("aliases", ())]
        return ours["type"] != theirs["type"], ours.get("name") != theirs.get("name"), ours.get("name") not in aliases

    branches = map(wanted.resolved, target if isinstance(target, list) else [target])
    return min(filter(takes, branches), key=distance, default=None)
