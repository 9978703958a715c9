"""The rules of form that keep the core safe to change. They are read from its source."""

import ast
import graphlib
from pathlib import Path

import pytest

WORKER = Path(__file__).parents[2] / "worker"
CORE = {path.stem: ast.parse(path.read_text()) for path in sorted((WORKER / "core").glob("*.py"))}
MUTATORS = {"add", "append", "appendleft", "clear", "discard", "extend", "pop", "popleft", "remove", "rotate"}
MUTATORS |= {"setdefault", "update"}
CONTAINERS = "list", "dict", "set", "deque"
NOT_THE_CORES = "feed.", "report.", "output.", "each.error", "batch.", "program.", "caller.context."
NOT_THE_CORES += "request.shard", "own.progress", "followed.progress"
"""Objects of other classes, which have some fields of the same names."""


def is_self(node):
    return isinstance(node, ast.Name) and node.id == "self"


def fields_of(tree):
    """With the text of each one's annotation, if it has one."""
    fields = {}
    for node in (node for each in ast.walk(tree) if isinstance(each, ast.ClassDef) for node in ast.walk(each)):
        if isinstance(node, ast.AnnAssign):
            fields[getattr(node.target, "attr", None) or node.target.id] = ast.unparse(node.annotation)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
            fields.setdefault(node.attr, "")
    return fields


def foreign_writes(tree, fields):
    """Where it assigns a field of another object, or changes a list or the like that is one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store | ast.Del):
            target = node.value if isinstance(node, ast.Subscript) else node
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in MUTATORS:
            target = node.func.value
            if not fields.get(getattr(target, "attr", ""), "").startswith(CONTAINERS):
                continue
        else:
            continue
        if isinstance(target, ast.Attribute) and not is_self(target.value) and target.attr in fields:
            yield ast.unparse(target)


def test_its_files_import_one_way_for_types_too():
    imports = {
        name: {
            node.module.rpartition(".")[2]
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kafkasup.worker.core.")
        }
        for name, tree in CORE.items()
    }
    assert list(graphlib.TopologicalSorter(imports).static_order())[-1] == "core"


def test_nothing_outside_a_class_of_the_core_writes_its_fields():
    fields = {name: kind for tree in CORE.values() for name, kind in fields_of(tree).items()}
    found = {
        f"{path.relative_to(WORKER)}: {target}"
        for path in WORKER.rglob("*.py")
        for target in foreign_writes(ast.parse(path.read_text()), fields)
        if path.parent.name == "core" or not target.startswith(NOT_THE_CORES)
    }
    assert found == set()


@pytest.mark.parametrize("code", ["other.records += 1", "other.ready.append(1)", "del self._other.ready[0]"])
def test_such_a_write_would_be_found(code):
    assert list(foreign_writes(ast.parse(code), {"records": "", "ready": "deque[Job]"}))


def test_only_those_who_start_the_workers_threads_see_all_its_parts():
    users = {path.stem for path in WORKER.rglob("*.py") if "import Assembly" in path.read_text()}
    assert users == {"process", "mail", "threads", "run"}
