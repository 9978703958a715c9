"""Each guide's files and its own test, with no broker. test_guides.py follows the guides in full."""

import pytest


@pytest.mark.parametrize("guide", ["exactly-once", "avro", "sqlalchemy", "tracing", "rate-limited-api", "state"])
def test_the_guides_own_test_passes(read, guide):
    reader = read(f"guides/{guide}.md")
    reader.write_files(until="Test it")
    reader.follow()


def test_django(read):
    reader = read("guides/django.md")
    reader.follow(until="Run it")
    reader.write_files(until="Test it")
    reader.follow()


def test_large_model(read):
    reader = read("guides/large-model.md", replace={"50_000": "50"})
    reader.follow(until="Load it once, and score in batches")
    reader.write_files(until="Test it")
    reader.follow()


@pytest.mark.parametrize(("guide", "shown"), [("hosted-cluster", "Welcome, Ada."), ("migrate", "Shipped Ada")])
def test_the_handler_runs(read, guide, shown):
    reader = read(f"guides/{guide}.md")
    reader.write_files()
    imports = "from app import app; from kafkasup import Record, testing"
    reader.run(f"""python -c '{imports}; testing.run(app, [Record(value=b"Ada")])'""", shown)


def test_the_readmes_pipeline(read):
    reader = read("../README.md")
    reader.write_files()
    order = """Record(value=b'{"id": 7, "cents": 50}')"""
    script = f"from app import *; from kafkasup.testing import run; print(run(app, [{order}]).sent[0].value.decode())"
    reader.run(f"python <<'END'\n{script}\nEND", '{"order":7,"tax":10}')
