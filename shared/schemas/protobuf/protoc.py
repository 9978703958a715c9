"""Has protoc compile a registry's schema, which is the text of a .proto file or its descriptor in base64."""

import base64
import contextlib
import importlib
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet

from kafkasup.shared.schemas.schema import MOST_CACHED, Schema, Unusable

importlib.import_module("grpc_tools")  # So that a missing extra shows at the start.

BUILT_IN = "google/protobuf/", "google/type/", "confluent/"
"""Files that every registry has."""
ROOT = "kafkasup-root.proto"
Indexes = tuple[int, ...]
_SPELLED_OUT = re.compile(r"\boption\s+map_entry\s*=\s*true")
"""A registry writes a descriptor's map so. protoc refuses that, so it gets this unused option as a mark."""
_MARK = "no_standard_descriptor_accessor"
_IMPORTED = re.compile(r"confluent/[\w/]+\.proto")
_LOCK = threading.Lock()


class Compiled(NamedTuple):
    files: list[FileDescriptorProto]
    """Each after those that it imports, so the schema's own is the last."""
    names: dict[Indexes, str]
    """Its messages, as Java numbers them: the entry of a map counts only if the schema spells it out."""


def compiled(schema: Schema, folder: Path | None = None) -> Compiled:
    """Imports are also looked for in the `folder`. Raises Unusable."""
    try:
        with _LOCK:  # Or each thread would start a protoc of its own.
            result = _compiled(schema, folder)
    except (OSError, subprocess.TimeoutExpired) as error:
        result = f"it cannot be run: {error}"
    if isinstance(result, str):
        raise Unusable(f"protoc does not compile the Protobuf schema: {result:.500}")
    return result


def walk(messages: Iterable[DescriptorProto], with_maps: bool = True) -> Iterator[tuple[Indexes, str, DescriptorProto]]:
    for index, message in enumerate(each for each in messages if with_maps or not each.options.map_entry):
        yield (index,), message.name, message
        for path, name, inner in walk(message.nested_type, with_maps):
            yield (index, *path), f"{message.name}.{name}", inner


@lru_cache(MOST_CACHED)
def _compiled(schema: Schema, imports: Path | None) -> Compiled | str:
    given, sources = FileDescriptorSet(), {}
    texts = {name: text for name, text in schema.all_references().items() if not name.startswith(BUILT_IN)}
    for name, text in (texts | {ROOT: schema.text}).items():
        if re.fullmatch(r"[\w+/]+=*", text.strip()):
            given.file.add().ParseFromString(base64.b64decode(text))
            given.file[-1].name = name
        else:
            # Confluent's registry takes its own options with no import.
            lacks_meta = re.search(r"\(\.?confluent\.\w+_meta\)", text) and "confluent/meta.proto" not in text
            sources[name] = _SPELLED_OUT.sub(f"option {_MARK} = true", text)
            sources[name] += '\nimport "confluent/meta.proto";' if lacks_meta else ""
    for name in sorted(set(_IMPORTED.findall("".join([str(given), *sources.values()])))):
        given.file.extend(_built_in(name))
    with tempfile.TemporaryDirectory(prefix="kafkasup-proto-") as name:
        folder = Path(name).resolve()
        for file, text in sources.items():
            if not (path := (folder / file).resolve()).is_relative_to(folder):
                return f"it imports {file}, which is outside its folder."
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        (folder / "in.bin").write_bytes(given.SerializeToString())
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "--descriptor_set_in=in.bin", "--include_imports"]
        google = [f"-Igoogle/type={each}" for each in importlib.import_module("google.type").__path__]
        command += ["-oout.bin", "-I.", *google, *([f"-I{imports.resolve()}"] if imports else []), ROOT]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)).returncode:
            if done.returncode < 0:
                raise OSError(f"signal {-done.returncode} ended it")
            return " ".join(done.stderr.replace(ROOT, "schema").split())
        files = list(FileDescriptorSet.FromString((folder / "out.bin").read_bytes()).file)
    names = {path: name for path, name, _ in walk(files[-1].message_type, with_maps=ROOT not in sources)}
    for message in (each for file in files for *_, each in walk(file.message_type) if getattr(each.options, _MARK)):
        message.options.map_entry = True
    return Compiled(files, names)


def _built_in(name: str) -> Iterator[FileDescriptorProto]:
    """One of Confluent's files. Its client has them, but they must not be loaded beside the app's own copy."""
    with contextlib.suppress(ImportError):  # Then protoc says what is missing.
        try:
            file = descriptor_pool.Default().FindFileByName(name)
        except KeyError:
            module = f"confluent_kafka.schema_registry.{name.removesuffix('.proto').replace('/', '.')}_pb2"
            file = importlib.import_module(module).DESCRIPTOR
        yield FileDescriptorProto.FromString(file.serialized_pb)
