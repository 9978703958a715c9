"""Keeps a check that some words are absent from outliving the message that had them."""

import ast
from pathlib import Path

_ROOT = Path(__file__).parents[2]


def sources():
    return [
        path.read_text() for folder in ("shared", "supervisor", "worker") for path in (_ROOT / folder).rglob("*.py")
    ]


def is_in_the_source(words):
    """In a string of kafkasup's that is no docstring."""
    return any(words in text for source in sources() if words in source for text in _strings(ast.parse(source)))


def _strings(tree):
    docstrings = {node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]
